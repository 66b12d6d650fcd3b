//! Documents as trees that remember where each node stands and how it was spelt.

use std::collections::HashMap;
use std::fmt;
use std::rc::Rc;

use serde_json::Value;
use serde_saphyr::granit_parser::{Event, Marker, Options, Parser, ScalarStyle, StrInput, Tag};

use super::scalar;
use crate::{Error, ErrorKind};

const MAX_DEPTH: usize = 64;
/// How much aliases may add to one text, counting `NODE_WEIGHT` for a node and one for a byte.
const MAX_EXPANSION: usize = 4 << 20;
const NODE_WEIGHT: usize = 16;

/// A place in a text. Both numbers start at 1.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Position {
    pub line: usize,
    pub column: usize,
}

impl From<Marker> for Position {
    fn from(marker: Marker) -> Self {
        Self { line: marker.line(), column: marker.col() + 1 }
    }
}

/// Why a text is not YAML that we read.
#[derive(Debug)]
pub(crate) struct SyntaxError {
    pub at: Position,
    pub message: String,
}

impl SyntaxError {
    pub(crate) fn new(at: Position, message: impl Into<String>) -> Self {
        Self { at, message: message.into() }
    }
}

impl fmt::Display for Position {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "line {}, column {}", self.line, self.column)
    }
}

impl From<SyntaxError> for Error {
    fn from(error: SyntaxError) -> Self {
        Self::of(ErrorKind::InvalidInput, format!("{}: {}", error.at, error.message))
    }
}

/// A value with aliases and merges resolved. Clones share their content.
#[derive(Debug, Clone)]
pub(crate) struct Node {
    pub at: Position,
    pub content: Content,
    /// The size and depth that it would have with every alias written out.
    weight: usize,
    depth: usize,
}

#[derive(Debug, Clone)]
pub(crate) enum Content {
    Null,
    /// `text` is as it was spelt. Only a `plain` one can be anything but a string.
    Scalar {
        text: Rc<str>,
        plain: bool,
    },
    List(Rc<[Node]>),
    Map(Rc<[Entry]>),
}

#[derive(Debug, Clone)]
pub(crate) struct Entry {
    pub key: Rc<str>,
    /// Where the key stands.
    pub at: Position,
    pub value: Node,
}

impl Node {
    fn new(at: Position, content: Content) -> Self {
        let add = |(weight, depth): (usize, usize), node: &Node, key: &str| {
            (weight + key.len() + node.weight, depth.max(node.depth))
        };
        let (weight, depth) = match &content {
            Content::Null => (0, 0),
            Content::Scalar { text, .. } => (text.len(), 0),
            Content::List(items) => items.iter().fold((0, 0), |sum, item| add(sum, item, "")),
            Content::Map(map) => map.iter().fold((0, 0), |sum, e| add(sum, &e.value, &e.key)),
        };
        Self { at, content, weight: weight + NODE_WEIGHT, depth: depth + 1 }
    }

    /// A scalar's spelling.
    pub(crate) fn text(&self) -> Option<&str> {
        if let Content::Scalar { text, .. } = &self.content { Some(text) } else { None }
    }

    /// What Go puts in a boolean field, which takes `"yes"` in quotes but not `"true"`.
    pub(crate) fn boolean(&self) -> Option<bool> {
        let Content::Scalar { text, plain } = &self.content else { return None };
        let needs_plain = matches!(text.to_ascii_lowercase().as_str(), "true" | "false");
        scalar::boolean(text).filter(|_| *plain || !needs_plain)
    }

    /// The value that a map has for `key`.
    pub(crate) fn get(&self, key: &str) -> Option<&Self> {
        let Content::Map(entries) = &self.content else { return None };
        entries.iter().find(|entry| &*entry.key == key).map(|entry| &entry.value)
    }

    /// The same as JSON. Keys keep their spelling.
    pub(crate) fn to_value(&self) -> Value {
        match &self.content {
            Content::Null => Value::Null,
            Content::Scalar { text, plain: true } => scalar::resolve(text),
            Content::Scalar { text, plain: false } => Value::from(&**text),
            Content::List(items) => items.iter().map(Self::to_value).collect(),
            Content::Map(map) => map.iter().map(|e| (&*e.key, e.value.to_value())).collect(),
        }
    }
}

/// The documents of a text, each read only when it is asked for. It ends at the first error.
pub(crate) struct Documents<'a> {
    parser: Parser<'a, StrInput<'a>>,
    anchors: HashMap<usize, Node>,
    expansion: usize,
    max_expansion: usize,
    /// None if a repeated key is an error.
    repeated_keys: Option<Vec<String>>,
    last: Position,
    failed: bool,
}

impl<'a> Documents<'a> {
    pub(crate) fn new(text: &'a str) -> Self {
        let mut options = Options::default();
        options.set_emit_comments(false);
        Self {
            parser: Parser::new_from_str_with_options(text, options),
            anchors: HashMap::new(),
            expansion: 0,
            max_expansion: MAX_EXPANSION,
            repeated_keys: None,
            last: Position { line: 1, column: 1 },
            failed: false,
        }
    }

    /// For a text inside another, which can hold thousands: aliases may multiply it only in
    /// proportion to its length.
    pub(crate) fn embedded(text: &'a str) -> Self {
        let nodes = 1024 + 16 * text.len();
        Self { max_expansion: nodes * (NODE_WEIGHT + 1), ..Self::new(text) }
    }

    /// Lets the last value of a repeated key count.
    pub(crate) fn allowing_repeated_keys(self) -> Self {
        Self { repeated_keys: Some(Vec::new()), ..self }
    }

    /// The keys that a map has repeated so far.
    pub(crate) fn repeated_keys(self) -> Vec<String> {
        self.repeated_keys.unwrap_or_default()
    }

    /// The next node, or None where the list, map or text ends.
    fn node(&mut self, depth: usize) -> Result<Option<Node>, SyntaxError> {
        let (content, anchor, at) = loop {
            let Some(next) = self.parser.next() else { return Ok(None) };
            let (event, span) =
                next.map_err(|error| SyntaxError::new((*error.marker()).into(), error.info()))?;
            let at = Position::from(span.start);
            self.last = at;
            self.check_depth(depth)?;
            break match event {
                Event::Alias { anchor_id, .. } => return self.alias(anchor_id, depth).map(Some),
                Event::Scalar { value, style, anchor_id, tag, .. } => {
                    (scalar(&value, style, tag.as_deref()), anchor_id, at)
                }
                Event::SequenceStart { anchor_id, .. } => (self.list(depth + 1)?, anchor_id, at),
                Event::MappingStart { anchor_id, .. } => (self.map(depth + 1)?, anchor_id, at),
                Event::SequenceEnd { .. } | Event::MappingEnd { .. } => return Ok(None),
                _ => continue,
            };
        };
        let node = Node::new(at, content);
        if anchor != 0 {
            self.anchors.insert(anchor, node.clone());
        }
        Ok(Some(node))
    }

    fn alias(&mut self, anchor: usize, depth: usize) -> Result<Node, SyntaxError> {
        let at = self.last;
        let Some(node) = self.anchors.get(&anchor) else {
            return Err(SyntaxError::new(at, "an alias stands inside its own anchor"));
        };
        self.check_depth(depth + node.depth)?;
        self.expansion += node.weight;
        if self.expansion > self.max_expansion {
            let limit = match self.max_expansion >> 10 {
                kib @ ..1024 => format!("{kib} KiB"),
                kib => format!("{} MiB", kib >> 10),
            };
            return Err(SyntaxError::new(at, format!("aliases expand to more than {limit}")));
        }
        Ok(Node { at, ..node.clone() })
    }

    fn check_depth(&self, depth: usize) -> Result<(), SyntaxError> {
        if depth > MAX_DEPTH {
            return Err(SyntaxError::new(self.last, format!("nested more than {MAX_DEPTH} deep")));
        }
        Ok(())
    }

    fn list(&mut self, depth: usize) -> Result<Content, SyntaxError> {
        let items = std::iter::from_fn(|| self.node(depth).transpose());
        items.collect::<Result<_, _>>().map(Content::List)
    }

    fn map(&mut self, depth: usize) -> Result<Content, SyntaxError> {
        let (mut entries, mut merged) = (Vec::new(), Vec::new());
        // Each key's place in `entries`, where `<<` has none.
        let mut places = HashMap::new();
        while let Some(Node { at, content, .. }) = self.node(depth)? {
            let (key, plain) = match content {
                Content::Scalar { text, plain } => (text, plain),
                Content::Null => ("null".into(), true),
                _ => return Err(SyntaxError::new(at, "a key cannot be a list or a map")),
            };
            let Some(value) = self.node(depth)? else { break };
            if places.contains_key(&key) {
                let duplicate = || SyntaxError::new(at, format!("duplicate key {key:?}"));
                self.repeated_keys.as_mut().ok_or_else(duplicate)?.push(key.to_string());
            }
            let place = places.entry(key.clone()).or_insert(None);
            match *place {
                _ if plain && &*key == "<<" => merged.extend(merge_sources(&value)?),
                Some(index) => entries[index] = Entry { key, at, value },
                None => {
                    *place = Some(entries.len());
                    entries.push(Entry { key, at, value });
                }
            }
        }
        // The map's own keys win, and then the earlier of those merged in.
        entries
            .extend(merged.into_iter().filter(|it| places.insert(it.key.clone(), None).is_none()));
        Ok(Content::Map(entries.into()))
    }
}

impl Iterator for Documents<'_> {
    type Item = Result<Node, SyntaxError>;

    fn next(&mut self) -> Option<Self::Item> {
        if self.failed {
            return None;
        }
        let document = self.node(0);
        self.failed = document.is_err();
        document.transpose()
    }
}

fn scalar(text: &str, style: ScalarStyle, tag: Option<&Tag>) -> Content {
    let standard_tag = tag.and_then(|tag| tag.suffix_in_namespace("tag:yaml.org,2002:"));
    let plain = match standard_tag.as_deref() {
        Some("binary") if let Some(decoded) = scalar::binary(text) => {
            return Content::Scalar { text: decoded.into(), plain: false };
        }
        Some("null" | "bool" | "int" | "float" | "merge") => true,
        _ => tag.is_none() && matches!(style, ScalarStyle::Plain { .. }),
    };
    if plain && scalar::is_null(text) {
        return Content::Null;
    }
    Content::Scalar { text: text.into(), plain }
}

fn merge_sources(value: &Node) -> Result<Vec<Entry>, SyntaxError> {
    let sources = match &value.content {
        Content::List(items) => items,
        _ => std::slice::from_ref(value),
    };
    let mut entries = Vec::new();
    for source in sources {
        let Content::Map(map) = &source.content else {
            return Err(SyntaxError::new(source.at, "<< takes a map or a list of maps"));
        };
        entries.extend_from_slice(map);
    }
    Ok(entries)
}
