//! A tool call's arguments, held in memory proportional to their size.

use std::collections::BTreeMap;
use std::fmt;
use std::ops::Deref;

use serde::{Deserialize, Deserializer, Serialize, Serializer};
use serde_json::Value;
use serde_json::value::RawValue;

/// A JSON tree takes up to 80 times the bytes of its text, so larger input stays as text.
const MAX_TREE_BYTES: usize = 256 << 10;
const MAX_FIELDS: usize = 256;
/// The only nested argument that ccbridge looks into.
const QUESTIONS: &str = "questions";

/// Reading gives an object of the plain arguments. Printing and serializing give them all.
#[derive(Clone, Debug, Default)]
pub struct ToolInput {
    fields: Value,
    /// The whole text, if `fields` leaves something out.
    whole: Option<Box<RawValue>>,
}

/// An object's fields, each still as text.
pub type RawFields<'a> = BTreeMap<String, &'a RawValue>;

/// Parses the scalar fields, and the fields named in `nested` that are not too large.
pub fn shallow_object(fields: &RawFields, nested: &[&str]) -> serde_json::Result<Value> {
    let wanted = fields.iter().filter(|(key, value)| {
        !value.get().starts_with(['{', '['])
            || nested.contains(&key.as_str()) && value.get().len() <= MAX_TREE_BYTES
    });
    let parsed = wanted
        .take(MAX_FIELDS)
        .map(|(key, value)| Ok((key.clone(), serde_json::from_str(value.get())?)));
    parsed.collect::<serde_json::Result<_>>().map(Value::Object)
}

impl ToolInput {
    pub fn parse(text: &RawValue) -> serde_json::Result<Self> {
        let all = serde_json::from_str::<RawFields>(text.get()).ok();
        let fields = all
            .as_ref()
            .map(|all| shallow_object(all, &[QUESTIONS]))
            .transpose()?
            .unwrap_or_default();
        let is_whole =
            all.zip(fields.as_object()).is_some_and(|(all, kept)| all.len() == kept.len());
        if is_whole {
            // Parse the text again, to keep the order of the fields.
            drop(fields);
            return serde_json::from_str(text.get()).map(|fields| Self { fields, whole: None });
        }
        // JSON has line breaks only between its values, and the protocol is made of lines.
        let whole = RawValue::from_string(text.get().replace(['\n', '\r'], ""))?;
        Ok(Self { fields, whole: Some(whole) })
    }

    /// The raw text of each argument that `fields` leaves out.
    pub fn nested(&self) -> impl Iterator<Item = (String, &RawValue)> {
        let all = self
            .whole
            .as_ref()
            .and_then(|whole| serde_json::from_str::<RawFields>(whole.get()).ok());
        all.into_iter().flatten().filter(|(key, _)| self.fields.get(key).is_none())
    }
}

impl From<Value> for ToolInput {
    fn from(value: Value) -> Self {
        let parsed = serde_json::value::to_raw_value(&value).and_then(|text| Self::parse(&text));
        parsed.unwrap_or(Self { fields: value, whole: None })
    }
}

impl Deref for ToolInput {
    type Target = Value;

    fn deref(&self) -> &Value {
        &self.fields
    }
}

impl fmt::Display for ToolInput {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.whole {
            Some(whole) => f.write_str(whole.get()),
            None => self.fields.fmt(f),
        }
    }
}

impl PartialEq for ToolInput {
    fn eq(&self, other: &Self) -> bool {
        self.to_string() == other.to_string()
    }
}

impl Serialize for ToolInput {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match &self.whole {
            Some(whole) => whole.serialize(serializer),
            None => self.fields.serialize(serializer),
        }
    }
}

/// Builds a tree, since serde has no raw text inside a tagged enum. Prefer [`ToolInput::parse`].
impl<'de> Deserialize<'de> for ToolInput {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Value::deserialize(deserializer).map(Self::from)
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn nested_arguments_stay_text_and_nothing_is_lost() {
        let text = "{\"rows\":[{\"a\":1},\n{\"a\":2}],\"path\":\"x\\ny\",\"questions\":[1]}";
        let input = ToolInput::parse(serde_json::from_str(text).unwrap()).unwrap();
        assert_eq!(*input, json!({"path": "x\ny", "questions": [1]}));
        assert_eq!(Vec::from_iter(input.nested().map(|(key, _)| key)), ["rows"]);
        assert_eq!(input.to_string(), text.replace('\n', ""));
        assert_eq!(serde_json::to_string(&input).unwrap(), input.to_string());
        for whole in [json!({"z": 1, "a": "b"}), json!([1, 2]), json!(null)] {
            assert_eq!(ToolInput::from(whole.clone()).to_string(), whole.to_string());
        }
    }
}
