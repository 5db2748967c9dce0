//! Turns the choices that a person made into the answer to a question or a plan.

use serde_json::json;

use crate::model::{Choice, Question, QuestionOption, RequestKind, Ruling};
use crate::text::count;

/// Joins the numbers of `answer 1 3`, which the shell has split, into one choice.
fn as_one(choices: &[Choice]) -> Option<Choice> {
    let numbers = choices.iter().map(|choice| match choice {
        Choice::One(number) => Some(vec![*number]),
        Choice::Several(numbers) => Some(numbers.clone()),
        Choice::Text(_) => None,
    });
    let numbers: Vec<_> = numbers.collect::<Option<_>>()?;
    (numbers.len() > 1).then(|| Choice::Several(numbers.concat()))
}

/// `choices` has one entry for each question. The error says why they are invalid.
pub fn ruling(
    kind: RequestKind,
    questions: &[Question],
    choices: &[Choice],
) -> Result<Ruling, String> {
    if questions.is_empty() {
        return Err("it has no question; approve or deny it".into());
    }
    let joined = as_one(choices).filter(|_| matches!(questions, [only] if only.multi_select));
    let choices = joined.as_ref().map_or(choices, std::slice::from_ref);
    if choices.len() != questions.len() {
        let (asked, given) = (count(questions.len(), "question"), count(choices.len(), "answer"));
        let hint = if choices.len() > questions.len() {
            "quote an answer of several words"
        } else {
            "`ccbridge show` lists the options"
        };
        return Err(format!("it has {asked} and got {given}; {hint}"));
    }
    let mut answers = Vec::new();
    for (number, (question, choice)) in (1..).zip(questions.iter().zip(choices)) {
        let picked = question.picked(choice).map_err(|why| format!("question {number}: {why}"))?;
        // Quote labels as the terminal does, so that the model can tell where each ends.
        let label = |option: &&QuestionOption| match option.label.raw() {
            label if question.multi_select && label.contains(',') => json!(label).to_string(),
            label => label.into(),
        };
        answers.push(match choice {
            Choice::Text(text) => text.clone(),
            _ => picked.iter().map(label).collect::<Vec<_>>().join(", "),
        });
    }
    Ok(match (kind, choices) {
        (RequestKind::Plan, [Choice::Text(feedback)]) => Ruling::Deny(feedback.clone()),
        (RequestKind::Plan, _) => Ruling::ApprovePlan(answers.concat()),
        _ => Ruling::Answers(answers),
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::agents::claude::{question, tool};

    fn check(tool: &str, typed: &[&str]) -> Result<Ruling, String> {
        let options = json!([{"label": "A"}, {"label": "B, C"}]);
        let input = json!({"questions": [
            {"question": "One?", "options": options},
            {"question": "Many?", "options": options, "multiSelect": true},
        ]});
        let choices: Vec<_> = typed.iter().map(|text| Choice::typed(text)).collect();
        ruling(tool::kind(tool), &question::questions(tool, &input, false), &choices)
    }

    #[test]
    fn answers_map_by_position() {
        let answers = vec!["B, C".into(), "A, \"B, C\"".into()];
        assert_eq!(check("AskUserQuestion", &["2", "2,1,2"]), Ok(Ruling::Answers(answers)));
    }

    #[test]
    fn what_is_no_answer_says_why() {
        for (typed, why) in [
            (&["1"][..], "it has 2 questions and got 1 answer"),
            (&["0", "1"], "question 1: there is no option 0, only 1 to 2"),
            (&["1", "1,3"], "question 2: there is no option 3"),
            (&["1,2", "1"], "question 1: it takes only one option"),
            (&["1", " "], "question 2: the answer is empty"),
        ] {
            assert!(check("AskUserQuestion", typed).unwrap_err().starts_with(why), "{why}");
        }
    }

    #[test]
    fn text_never_approves_a_plan() {
        assert_eq!(check("ExitPlanMode", &["Approve"]), Ok(Ruling::Deny("Approve".into())));
        assert!(check("ExitPlanMode", &["4"]).unwrap_err().contains("only 1 to 3"));
        let Ok(Ruling::ApprovePlan(label)) = check("ExitPlanMode", &["2"]) else { panic!() };
        assert_eq!(question::mode_of(&label), Some(crate::model::PermissionMode::AcceptEdits));
    }
}
