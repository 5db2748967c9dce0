//! AskUserQuestion and ExitPlanMode, which take an answer and not a bare yes.

use serde::Deserialize;
use serde_json::{Value, json};

use super::hook::Ruling;
use super::tool;
use crate::model::{Choice, PermissionMode, Question, QuestionOption, RequestKind};
use crate::text::count;

/// Empty for any other tool. `was_bypassing` is of the session; see [`super::bypass`].
pub fn questions(tool: &str, input: &Value, was_bypassing: bool) -> Vec<Question> {
    match tool::kind(tool) {
        RequestKind::Question => Vec::deserialize(&input["questions"]).unwrap_or_default(),
        RequestKind::Plan => vec![Question {
            question: "Go ahead with this plan? Text sends it back, as feedback.".into(),
            header: "Plan".into(),
            options: PermissionMode::ALL
                .into_iter()
                .filter(|&mode| was_bypassing || mode != PermissionMode::BypassPermissions)
                .map(plan_option)
                .collect(),
            multi_select: false,
        }],
        _ => Vec::new(),
    }
}

fn plan_option(mode: PermissionMode) -> QuestionOption {
    let (label, description) = match mode {
        PermissionMode::Default => ("Approve", "ask before each edit and command"),
        PermissionMode::AcceptEdits => ("Approve, accept edits", "ask only before commands"),
        PermissionMode::Auto => ("Approve, auto mode", "leave it to Claude Code's safety check"),
        PermissionMode::BypassPermissions => {
            ("As before: bypass permissions", "approve, and ask nothing more")
        }
    };
    QuestionOption { label: label.into(), description: description.into() }
}

/// The numbers of `answer 1 3`, which a shell has split.
fn as_one(choices: &[Choice]) -> Option<Choice> {
    let numbers = choices.iter().map(|choice| match choice {
        Choice::One(number) => Some(vec![*number]),
        Choice::Several(numbers) => Some(numbers.clone()),
        Choice::Text(_) => None,
    });
    let numbers: Vec<_> = numbers.collect::<Option<_>>()?;
    (numbers.len() > 1).then(|| Choice::Several(numbers.concat()))
}

/// What the hook says for these answers, one for each question, or why they will not do.
pub fn ruling(
    tool: &str,
    input: &Value,
    was_bypassing: bool,
    choices: &[Choice],
) -> Result<Ruling, String> {
    let questions = questions(tool, input, was_bypassing);
    if questions.is_empty() {
        return Err("it has no question; approve or deny it".into());
    }
    let joined = as_one(choices).filter(|_| matches!(&questions[..], [only] if only.multi_select));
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
    let (mut answers, mut said) = (serde_json::Map::new(), Vec::new());
    for (number, (question, choice)) in (1..).zip(questions.iter().zip(choices)) {
        let picked = question.picked(choice).map_err(|why| format!("question {number}: {why}"))?;
        // As the terminal writes them, so that the model can tell where a label ends.
        let label = |option: &&QuestionOption| match &option.label {
            label if question.multi_select && label.contains(',') => json!(label).to_string(),
            label => label.clone(),
        };
        let answer = match choice {
            Choice::Text(text) => text.clone(),
            _ => picked.iter().map(label).collect::<Vec<_>>().join(", "),
        };
        answers.insert(question.question.clone(), answer.as_str().into());
        said.push(answer);
    }
    let (mut input, said) = (input.clone(), said.join(" / "));
    if tool::kind(tool) == RequestKind::Question {
        input["answers"] = answers.into();
        return Ok(Ruling::Answer { input, mode: None, said });
    }
    Ok(match PermissionMode::ALL.into_iter().find(|&mode| plan_option(mode).label == said) {
        Some(mode) if !matches!(choices, [Choice::Text(_)]) => {
            Ruling::Answer { input, mode: Some(mode), said }
        }
        _ => Ruling::Deny(said),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn check(tool: &str, typed: &[&str]) -> Result<Ruling, String> {
        let options = json!([{"label": "A"}, {"label": "B, C"}]);
        let input = json!({"questions": [
            {"question": "One?", "options": options},
            {"question": "Many?", "options": options, "multiSelect": true},
        ]});
        ruling(
            tool,
            &input,
            false,
            &typed.iter().map(|text| Choice::typed(text)).collect::<Vec<_>>(),
        )
    }

    #[test]
    fn answers_map_by_position() {
        let Ok(Ruling::Answer { input, .. }) = check("AskUserQuestion", &["2", "2,1,2"]) else {
            panic!()
        };
        assert_eq!(input["answers"], json!({"One?": "B, C", "Many?": "A, \"B, C\""}));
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
        assert!(matches!(
            check("ExitPlanMode", &["2"]),
            Ok(Ruling::Answer { mode: Some(PermissionMode::AcceptEdits), .. })
        ));
    }
}
