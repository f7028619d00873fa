//! Penstock's own answer, which names the events that failed, those to emit and new state. `docs/pipelines.md` describes it.

use std::{
    borrow::Cow,
    collections::{HashMap, HashSet},
};

use base64::prelude::*;
use serde::Deserialize;
use serde_json::{Map, Value, value::RawValue};

use super::answer::Answer;
use crate::{
    api::one_line,
    rules::{
        delivery::{Answered, CallError, Outcome},
        emitted::Emitted,
        event::Key,
        state,
    },
    worker::ports::Batch,
};

const CONTENT_TYPE: &str = "application/vnd.penstock.answer+json";

pub fn is_own_answer_type(header: &str) -> bool {
    header.split([';', ',']).any(|part| part.trim().eq_ignore_ascii_case(CONTENT_TYPE))
}

/// A misspelt `failed` would pass for a success, so no unknown field is allowed.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Body<'a> {
    #[serde(borrow)]
    failed: Option<Vec<Failed<'a>>>,
    #[serde(borrow)]
    emit: Option<Vec<Emit<'a>>>,
    #[serde(borrow)]
    state: Option<HashMap<Text<'a>, Option<&'a RawValue>>>,
}

#[derive(PartialEq, Eq, Hash, Deserialize)]
struct Text<'a>(#[serde(borrow)] Cow<'a, str>);

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Failed<'a> {
    #[serde(borrow)]
    id: Text<'a>,
    source: Option<String>,
    input: Option<String>,
    status: Option<u16>,
    message: Option<String>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Emit<'a> {
    #[serde(borrow)]
    output: Text<'a>,
    #[serde(borrow, rename = "for")]
    from: Option<Text<'a>>,
    source: Option<String>,
    input: Option<String>,
    key: Option<Value>,
    #[serde(borrow)]
    data: Option<&'a RawValue>,
    #[serde(borrow)]
    data_base64: Option<Text<'a>>,
    properties: Option<Map<String, Value>>,
}

pub fn read(answer: &Answer, batch: Batch<'_>) -> Answered {
    let failed = |why| Outcome::Failed(CallError { status: None, message: one_line(&format!("the answer {why}")) });
    understand(answer, batch).unwrap_or_else(|why| failed(why).into())
}

fn understand(answer: &Answer, batch: Batch<'_>) -> Result<Answered, String> {
    // serde would take an array for the fields in their order.
    if !answer.text().starts_with(b"{") {
        return Err("cannot be read: it is no JSON object".to_owned());
    }
    let body: Body<'_> = serde_json::from_slice(answer.text()).map_err(|error| format!("cannot be read: {error}"))?;
    let (failed, emit) = (body.failed.unwrap_or_default(), body.emit.unwrap_or_default());
    let state = checked_state(body.state.unwrap_or_default(), batch)?;
    if failed.is_empty() && emit.is_empty() {
        return Ok(Answered { state, ..Outcome::Done.into() });
    }
    let (ids, mut each) = (Ids::of(batch), vec![Outcome::Done; batch.events.len()]);
    for Failed { id, source, input, status, message } in failed {
        let (index, status) = (ids.find(&id.0, [source, input])?, status.unwrap_or(500));
        if !(400..600).contains(&status) {
            return Err(format!("gives the failed event {} the status {status}; give one from 400 to 599", id.0));
        }
        let outcome = Outcome::of_answer(status, one_line(&message.unwrap_or_default()), answer.retry_after);
        // Where an event is named twice, a retry loses less than a dead letter.
        if matches!(each[index], Outcome::Done | Outcome::Rejected(_)) {
            each[index] = outcome;
        }
    }
    let emitted = emit.into_iter().map(|emit| emit.checked(&ids)).collect::<Result<_, _>>()?;
    Ok(Answered { state, ..Answered::of_each(each, emitted) })
}

fn checked_state(given: HashMap<Text<'_>, Option<&RawValue>>, batch: Batch<'_>) -> Result<state::Answer, String> {
    if given.is_empty() {
        return Ok(state::Answer::new());
    }
    if batch.states.is_none() {
        return Err("has state, which the service does not keep; add `state: {}` to its spec".to_owned());
    }
    let keys: HashSet<&Key> = batch.events.iter().filter_map(|event| event.state_key()).collect();
    let check = |(key, value): (Text<'_>, Option<&RawValue>)| match Key::from(key.0) {
        key if keys.contains(&key) => Ok((key, value.map(|json| json.get().into()))),
        key => Err(format!("has state for the key {key:?}, which no event of the call has")),
    };
    given.into_iter().map(check).collect()
}

impl Emit<'_> {
    fn checked(self, ids: &Ids<'_>) -> Result<Emitted, String> {
        let (name, destinations) = (&self.output.0, ids.batch.destinations);
        let output = destinations.find(name).ok_or_else(|| {
            let names: Vec<_> = destinations.outputs.iter().map(|output| output.name.as_str()).collect();
            format!("names the output {name}, and the service has [{}]", names.join(", "))
        })?;
        let body = match (self.data, self.data_base64) {
            (Some(json), None) => json.get().into(),
            (None, Some(text)) => {
                BASE64_STANDARD.decode(&*text.0).map_err(|error| format!("has a data_base64 that is none: {error}"))?
            }
            _ => return Err("has an emitted event without exactly one of data and data_base64".to_owned()),
        };
        let key = match self.key {
            None => None,
            Some(Value::String(text)) => Some(text).filter(|text| !text.is_empty()),
            Some(Value::Number(number)) => Some(number.to_string()),
            Some(_) => return Err("has a key that is neither text nor a number".to_owned()),
        };
        let from = self.from.map(|id| ids.find(&id.0, [self.source, self.input])).transpose()?;
        Ok(Emitted { output, from, id: None, key, body, properties: self.properties.iter().flatten().collect() })
    }
}

/// The call's events by their ids, which clash only between inputs.
struct Ids<'a> {
    batch: Batch<'a>,
    /// The last event with each id, and for each event the one before it with the same.
    last: HashMap<String, usize>,
    earlier: Vec<Option<usize>>,
}

impl<'a> Ids<'a> {
    fn of(batch: Batch<'a>) -> Self {
        let mut last = HashMap::with_capacity(batch.events.len());
        let ids = batch.events.iter().map(|event| event.id_in(&batch.envelopes[event.partition].place.id).to_string());
        let earlier = ids.enumerate().map(|(index, id)| last.insert(id, index)).collect();
        Self { batch, last, earlier }
    }

    fn find(&self, id: &str, [source, input]: [Option<String>; 2]) -> Result<usize, String> {
        let is_meant = |index: &usize| {
            let envelope = &self.batch.envelopes[self.batch.events[*index].partition];
            source.iter().all(|it| *it == envelope.url) && input.iter().all(|it| *it == envelope.place.input)
        };
        let mut found =
            std::iter::successors(self.last.get(id).copied(), |index| self.earlier[*index]).filter(is_meant);
        match (found.next(), found.next()) {
            (Some(only), None) => Ok(only),
            (None, _) => Err(format!("names the id {id}, which no event of the call has")),
            (Some(_), Some(_)) => {
                Err(format!("names the id {id}, which two events have; give its source or input too"))
            }
        }
    }
}
