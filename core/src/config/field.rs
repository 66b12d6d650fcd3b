//! A place in a document, which can be read as a type and blamed for a fault.

use super::findings::{Cause, Fault, Findings, shown};
use super::schema::{advice, advice_for_field};
use crate::model::keywords::Keyword;
use crate::util::yaml::{Content, Node, Position};

/// A field that is missing, null or of the wrong type reads as unset.
#[derive(Clone)]
pub(super) struct Field<'a> {
    value: Value<'a>,
    /// The value's position, or that of the nearest parent which the file has.
    at: Option<Position>,
    path: String,
    /// The index of the cluster node that it belongs to.
    node: Option<usize>,
    findings: &'a Findings<'a>,
}

#[derive(Clone, Copy)]
enum Value<'a> {
    Unset,
    Written(&'a Node),
    Overridden(&'a str),
}

impl<'a> Value<'a> {
    fn of(node: &'a Node) -> Self {
        if matches!(node.content, Content::Null) { Self::Unset } else { Self::Written(node) }
    }
}

impl<'a> Field<'a> {
    pub(super) fn absent(findings: &'a Findings<'a>) -> Self {
        Self { value: Value::Unset, at: None, path: String::new(), node: None, findings }
    }

    pub(super) fn root(document: &'a Node, findings: &'a Findings<'a>) -> Self {
        Self { value: Value::of(document), at: Some(document.at), ..Self::absent(findings) }
    }

    /// What the command line gave for this field, if anything, and otherwise the field.
    pub(super) fn overridden_by(self, text: Option<&'a str>) -> Self {
        let Some(text) = text.filter(|text| !text.is_empty()) else { return self };
        self.check_is_text();
        Self { value: Value::Overridden(text), ..Self::absent(self.findings) }
    }

    /// Marks this and everything below it as part of a cluster node.
    pub(super) fn in_node(self, index: usize) -> Self {
        Self { node: Some(index), ..self }
    }

    pub(super) fn findings(&self) -> &'a Findings<'a> {
        self.findings
    }

    pub(super) fn path(&self) -> &str {
        &self.path
    }

    pub(super) fn is_set(&self) -> bool {
        !matches!(self.value, Value::Unset)
    }

    /// Any scalar, as it was spelt. An empty one is unset, as in Go.
    pub(super) fn text(&self) -> Option<&'a str> {
        let text = match self.value {
            Value::Unset => None,
            Value::Overridden(text) => Some(text),
            Value::Written(node) => node.text().or_else(|| self.expected("a string")),
        };
        if text.is_some_and(|text| text.contains('\0')) {
            self.fault("a NUL character cannot be passed to any program; remove it");
        }
        text.filter(|text| !text.is_empty())
    }

    /// Holds a value that is not used to the schema all the same, as kind does.
    pub(super) fn check_is_text(&self) {
        self.text();
    }

    /// The text of a scalar, with no complaint about anything else.
    pub(super) fn peek(&self) -> &'a str {
        self.written().and_then(Node::text).unwrap_or_default()
    }

    pub(super) fn boolean(&self) -> Option<bool> {
        self.written()?.boolean().or_else(|| self.expected("true or false"))
    }

    pub(super) fn integer(&self) -> Option<i64> {
        let node = self.written()?;
        let number = node.text().and_then(|_| node.to_value().as_f64());
        let number = number.or_else(|| self.expected("a number"))?;
        if number.fract() != 0.0 {
            self.warn(format!("{number} is read as {}", number.trunc()), "write a whole number");
        }
        Some(number as i64)
    }

    /// Text that `parse` accepts. `complaint` follows any other in the message.
    pub(super) fn parsed<T>(
        &self,
        parse: impl FnOnce(&str) -> Option<T>,
        complaint: &str,
    ) -> Option<T> {
        let text = self.text()?;
        parse(text).or_else(|| {
            self.fault(format!("{} {complaint}", shown(text)));
            None
        })
    }

    /// One of a few words. `complaint` opens the message about any other.
    pub(super) fn keyword<K: Keyword>(&self, complaint: &str) -> Option<K> {
        let text = self.text()?;
        K::from_word(text).or_else(|| {
            let words: Vec<_> = K::WORDS.iter().map(|(word, _)| *word).collect();
            self.fault(format!("{complaint}: {}; {}", shown(text), advice(text, &words)));
            None
        })
    }

    /// The items of a list, without null ones, which Go drops.
    pub(super) fn items(&self) -> Vec<Self> {
        let items = match self.written().map(|node| &node.content) {
            None => &[][..],
            Some(Content::List(items)) => items,
            Some(_) => self.expected("a list").unwrap_or_default(),
        };
        let item = |(index, node)| self.child(format!("{}[{index}]", self.path), Some(node));
        items.iter().enumerate().map(item).filter(Self::is_set).collect()
    }

    /// The entries of a map whose keys are the user's. Faults point at the key.
    pub(super) fn entries(&self) -> Vec<(&'a str, Self)> {
        let entries = match self.written().map(|node| &node.content) {
            None => &[][..],
            Some(Content::Map(entries)) => entries,
            Some(_) => self.expected("a map").unwrap_or_default(),
        };
        let fields = entries.iter().map(|entry| {
            let field = self.child(self.path_to(&entry.key), Some(&entry.value));
            (&*entry.key, Self { at: Some(entry.at), ..field })
        });
        fields.collect()
    }

    /// The fields of a map that may have no others.
    pub(super) fn fields<const N: usize>(&self, names: [&str; N]) -> [Self; N] {
        for (key, field) in self.entries().into_iter().filter(|(key, _)| !names.contains(key)) {
            field.add(
                format!("unknown field; {}", advice_for_field(key, &names)),
                Cause::UnknownField,
            );
        }
        names.map(|name| self.get(name))
    }

    /// One field of a map, whatever else that holds.
    pub(super) fn get(&self, name: &str) -> Self {
        self.child(self.path_to(name), self.written().and_then(|node| node.get(name)))
    }

    pub(super) fn fault(&self, message: impl AsRef<str>) {
        self.add(message, Cause::BrokenRule);
    }

    pub(super) fn warn(&self, message: impl AsRef<str>, hint: &str) {
        self.findings.warn(self.at, self.about(message.as_ref()), hint);
    }

    fn add(&self, message: impl AsRef<str>, cause: Cause) {
        let mut message = self.about(message.as_ref());
        if let Some(index) = self.node {
            message = format!("invalid configuration for node {index}: {message}");
        }
        self.findings.add(Fault { at: self.at, message, cause });
    }

    fn expected<T>(&self, wanted: &str) -> Option<T> {
        let found = match &self.written()?.content {
            Content::Null => "nothing".into(),
            Content::Scalar { text, plain: true } => shown(text),
            Content::Scalar { text, plain: false } => format!("the string \"{}\"", shown(text)),
            Content::List(_) => "a list".into(),
            Content::Map(_) => "a map".into(),
        };
        self.add(format!("expected {wanted}, found {found}"), Cause::WrongType);
        None
    }

    fn about(&self, message: &str) -> String {
        if self.path.is_empty() { message.into() } else { format!("{}: {message}", self.path) }
    }

    fn written(&self) -> Option<&'a Node> {
        if let Value::Written(node) = self.value { Some(node) } else { None }
    }

    fn path_to(&self, key: &str) -> String {
        if self.path.is_empty() { shown(key) } else { format!("{}.{}", self.path, shown(key)) }
    }

    fn child(&self, path: String, node: Option<&'a Node>) -> Self {
        let value = node.map_or(Value::Unset, Value::of);
        Self { value, at: node.map(|node| node.at).or(self.at), path, ..*self }
    }
}
