//! The public wire types of `ctrl.sock`, described in `docs/protocol.md`.
//!
//! JSON only grows: a field may be added, but never removed, renamed or given another meaning.

mod caller;
mod command;
mod device;
mod event;
mod history;
mod id;
mod message;
pub mod name;
mod order;
mod question;
mod report;
mod snapshot;
mod task;
mod tokens;
mod tool_input;
mod usage;

pub use caller::{CONFIG_DIR, Caller, Env, Variable};
pub use command::{
    Ack, Answer, Code, Command, Decision, Paged, Refusal, Target, TargetFields, Topic,
};
pub use device::{Device, DeviceReport, Devices, Link};
pub use event::{Done, Event, Hello, Turn};
pub use history::{By, Delivery, History, HistoryRow, Outcome, RowsAsJson, UnreadRows, Via};
pub use id::RequestId;
pub use message::{Handled, SendStatus, Sent, TurnEnd};
pub use name::KnownSession;
pub use order::{MAX_PROMPT, Order, Submission};
pub use question::{Choice, Mode, Question, QuestionOption};
pub use report::{
    Action, Answered, Away, Change, Condition, Detail, Failure, Focused, Health, Opened, Settings,
    Shown, Status, Step, StepKind, Undone,
};
pub use snapshot::{Agent, Kind, Prompt, Request, Session, Snapshot, State};
pub use task::{
    Attempt, Blocked, Claim, Effort, EventList, EventType, Full, Payer, Reason, Task, TaskDetail,
    TaskEvent, TaskId, TaskList, TaskMode, TaskStatus, Workspaces,
};
pub use tokens::{Counts, Grouping, Scan, TokenQuery, TokenReport, TokenRow};
pub use tool_input::{RawFields, ToolInput, shallow_object};
pub use usage::{Usage, UsageStatus, Window};

/// The longest line that `ctrl.sock` accepts.
pub const MAX_LINE: usize = 1 << 20;

/// How the id of `selftest`'s made-up session starts. A real session's is a UUID.
pub const SELFTEST: &str = "selftest-";

fn is_false(value: &bool) -> bool {
    !value
}

/// An enum's name on the wire.
pub fn word(value: impl serde::Serialize) -> String {
    serde_json::json!(value).as_str().unwrap_or_default().into()
}
