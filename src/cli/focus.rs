//! `ccbridge focus`.

use super::output::{self, paint};
use super::{Format, TargetArgs};
use crate::config::Paths;
use crate::protocol::{Focused, TargetFields, command};
use crate::{client, view};

pub fn focus(paths: &Paths, args: TargetArgs) -> anyhow::Result<()> {
    go_to(paths, TargetFields::named_or_only(args.target), args.format)
}

pub fn go_to(paths: &Paths, target: TargetFields, format: Format) -> anyhow::Result<()> {
    let focused: Focused = client::ask(paths, command::Focus { target })?;
    if format.json {
        return output::json(&focused);
    }
    let (tone, news) = view::focused(&focused);
    output::print([paint(output::style(tone), news)])
}
