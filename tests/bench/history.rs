//! Writes a long history of transcripts whose true totals are known.
//!
//! It has what makes counting hard: a line for each block, the placeholders of older CLIs, missing
//! request ids, forks, sub-agents, and large results that quote `"usage"`. The proportions are a guess.

use std::fs;
use std::path::Path;

use fastrand::Rng;
use serde_json::{Value, json};

#[derive(Default)]
pub struct History {
    pub bytes: usize,
    pub files: usize,
    sessions: u64,
    bill: [u64; 4],
}

struct Writer<'a> {
    history: &'a mut History,
    rng: Rng,
    words: &'a [String],
}

impl History {
    pub fn totals(&self) -> Value {
        let [input, output, cache_write, cache_read] = self.bill;
        json!({"input": input, "output": output, "cache_write": cache_write, "cache_read": cache_read})
    }

    pub fn grow_to(&mut self, claude_dir: &Path, bytes: usize) {
        let mut rng = Rng::with_seed(1);
        let vocabulary = r#"fn let mut self return match impl { } ( ) ; => \n \n \t \"ok\" error value naïve → path"#;
        let vocabulary: Vec<_> = vocabulary.split(' ').collect();
        let mut word = || {
            if rng.u32(..4000) == 0 {
                r#"\"usage\":{\"output_tokens\":9}"#
            } else {
                vocabulary[rng.usize(..vocabulary.len())]
            }
        };
        let phrases: Vec<_> =
            (0..20_000).map(|_| (0..12).map(|_| word()).collect::<Vec<_>>().join(" ")).collect();
        while self.bytes < bytes {
            self.sessions += 1;
            Writer { rng: Rng::with_seed(self.sessions), history: self, words: &phrases }
                .session(claude_dir);
        }
    }
}

impl Writer<'_> {
    /// Log-normal, as sizes tend to be.
    fn size(&mut self, median: f64, spread: f64) -> usize {
        let normal = (0..12).map(|_| self.rng.f64()).sum::<f64>() - 6.0;
        (median * (spread * normal).exp()) as usize
    }

    fn text(&mut self, median: f64, spread: f64) -> String {
        let phrases = 1 + self.size(median, spread).min(600_000) / 52;
        self.words[self.rng.usize(..self.words.len() - phrases)..][..phrases].concat()
    }

    fn uuid(&mut self) -> String {
        let hex = format!("{:032x}", self.rng.u128(..));
        [&hex[..8], &hex[8..12], &hex[12..16], &hex[16..20], &hex[20..]].join("-")
    }

    fn session(&mut self, claude_dir: &Path) {
        let (cwd, id, start) = (
            format!("/home/dev/proj{}", self.rng.u32(..20)),
            self.uuid(),
            1_795_600_000 + self.rng.i64(0..28 * 86_400),
        );
        let folder = claude_dir.join("projects").join(cwd.replace('/', "-"));
        let context = |id: &str, agent: &str| format!(r#""cwd":"{cwd}","sessionId":"{id}"{agent}"#);
        let turns = 1 + self.size(55.0, 1.0).min(2000);
        let main = self.conversation(&context(&id, ""), start, turns);
        self.write(&folder.join(format!("{id}.jsonl")), &main);
        for agent in 0..[0, 0, 1, 3][self.rng.usize(..4)] {
            let turns = self.rng.usize(3..40);
            let lines = self.conversation(
                &context(&id, &format!(r#","isSidechain":true,"agentId":"a{agent}""#)),
                start,
                turns,
            );
            self.write(&folder.join(format!("{id}/subagents/agent-a{agent}.jsonl")), &lines);
        }
        if self.rng.f64() < 0.12 {
            let (fork, turns) = (self.uuid(), self.rng.usize(1..40));
            let lines = main.replace(&id, &fork)
                + &self.conversation(&context(&fork, ""), start + 40_000, turns);
            self.write(&folder.join(format!("{fork}.jsonl")), &lines);
        }
    }

    fn conversation(&mut self, context: &str, mut clock: i64, turns: usize) -> String {
        let (old_cli, proxied) = (self.rng.f64() < 0.3, self.rng.f64() < 0.05);
        let model =
            ["claude-opus-4-5", "claude-sonnet-4-5", "claude-haiku-4-5"][self.rng.usize(..3)];
        let (mut lines, mut parent) = (String::new(), String::new());
        let mut add = |this: &mut Self, kind: &str, fields: String| {
            clock += this.rng.i64(1..9);
            let (uuid, at) = (this.uuid(), jiff::Timestamp::from_second(clock).unwrap());
            lines += &format!(
                r#"{{"parentUuid":"{parent}",{fields},"type":"{kind}","uuid":"{uuid}","timestamp":"{at:.3}",{context},"version":"2.1.358"}}"#
            );
            lines.push('\n');
            parent = uuid;
        };
        let opening =
            format!(r#""attachment":{{"type":"context","text":"{}"}}"#, self.text(36_000.0, 0.4));
        add(self, "attachment", opening);
        for _ in 0..turns {
            let (short, long) = (self.rng.u64(..3000), self.rng.u64(..3000));
            let cost @ [input, output, write, read] = [
                self.rng.u64(1..50),
                self.rng.u64(20..3000),
                short + long,
                self.rng.u64(..150_000),
            ];
            self.history.bill = std::array::from_fn(|kind| self.history.bill[kind] + cost[kind]);
            let id = format!("{:024x}", self.rng.u128(..1 << 96));
            let request =
                if proxied { String::new() } else { format!(r#","requestId":"req_{id}""#) };
            let blocks = [
                format!(
                    r#"{{"type":"thinking","thinking":"{}","signature":"{}"}}"#,
                    self.text(400.0, 1.0),
                    "c2ln".repeat(100)
                ),
                format!(r#"{{"type":"text","text":"{}"}}"#, self.text(150.0, 1.0)),
                format!(
                    r#"{{"type":"tool_use","id":"toolu_{id}","name":"Bash","input":{{"command":"{}"}}}}"#,
                    self.text(90.0, 1.0)
                ),
            ];
            for (index, block) in blocks.iter().enumerate().skip(self.rng.usize(..3)) {
                let (stop, output) =
                    if old_cli && index < 2 { ("null", 1) } else { ("\"tool_use\"", output) };
                let usage = json!({
                    "input_tokens": input, "output_tokens": output, "cache_creation_input_tokens": write, "cache_read_input_tokens": read,
                    "cache_creation": {"ephemeral_5m_input_tokens": short, "ephemeral_1h_input_tokens": long},
                });
                let head = format!(
                    r#""id":"msg_{id}","type":"message","role":"assistant","model":"{model}""#
                );
                add(
                    self,
                    "assistant",
                    format!(
                        r#""message":{{{head},"content":[{block}],"stop_reason":{stop},"usage":{usage}}}{request}"#
                    ),
                );
            }
            let out = self.text(1100.0, 1.6);
            let result =
                format!(r#"{{"type":"tool_result","tool_use_id":"toolu_{id}","content":"{out}"}}"#);
            add(
                self,
                "user",
                format!(
                    r#""message":{{"role":"user","content":[{result}]}},"toolUseResult":{{"stdout":"{out}"}}"#
                ),
            );
        }
        lines
    }

    fn write(&mut self, path: &Path, lines: &str) {
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, lines).unwrap();
        self.history.bytes += lines.len();
        self.history.files += 1;
    }
}
