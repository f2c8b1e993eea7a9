//! A parsed Python file, the questions that edits ask of its nodes, and the insertions that they make.

use tree_sitter::{Parser, Tree};

use super::Edit;

const BYTE_ORDER_MARK: &[u8] = "\u{feff}".as_bytes();

pub struct File {
    pub path: String,
    /// Bytes that are not UTF-8 stand as `?`, so that every offset is that of the file, whatever its encoding.
    text: String,
    tree: Tree,
}

#[derive(Clone, Copy)]
pub struct Node<'a> {
    node: tree_sitter::Node<'a>,
    pub file: &'a File,
}

impl File {
    /// Nothing if the parser finds an error in it.
    pub fn parse(path: &str, content: &[u8]) -> Option<Self> {
        let text =
            String::from_iter(content.utf8_chunks().map(|it| it.valid().to_owned() + &"?".repeat(it.invalid().len())));
        let mut parser = Parser::new();
        parser.set_language(&tree_sitter_python::LANGUAGE.into()).expect("the grammar is for this tree-sitter");
        let tree = parser.parse(&text, None).filter(|tree| !tree.root_node().has_error())?;
        Some(Self { path: path.to_owned(), text, tree })
    }

    pub fn size(&self) -> usize {
        self.text.len()
    }

    pub fn root(&self) -> Node<'_> {
        Node { node: self.tree.root_node(), file: self }
    }

    /// Each place where a variable, an attribute or a function has this name.
    pub fn named<'a>(&'a self, name: &str) -> Vec<Node<'a>> {
        self.tokens(name).filter(|node| node.is("identifier")).collect()
    }

    pub fn imports(&self) -> Vec<Node<'_>> {
        self.tokens("import").filter(|node| node.is("import")).filter_map(Node::parent).collect()
    }

    fn tokens<'a>(&'a self, word: &str) -> impl Iterator<Item = Node<'a>> {
        let around = move |(at, _)| self.tree.root_node().descendant_for_byte_range(at, at + word.len());
        let nodes = self.text.match_indices(word).filter_map(around).map(|node| Node { node, file: self });
        nodes.filter(move |node| node.text() == word)
    }

    /// The innermost statement that a line is in. Of several on that line, the last.
    pub fn statement_at(&self, line: u32) -> Option<Node<'_>> {
        let has_line = |node: &Node| (node.line()..=node.last_line()).contains(&line);
        self.root().descendants().into_iter().rfind(|node| node.is_statement() && has_line(node))
    }

    pub fn insert(&self, offset: usize, text: impl Into<String>) -> Edit {
        let line = 1 + self.text[..offset].matches('\n').count() as u32;
        let column = 1 + self.text[self.start_of_line(offset)..offset].chars().count() as u32;
        let (file, replacement) = (self.path.clone(), text.into());
        Edit { file, line, column, end_line: line, end_column: column, replacement, offset }
    }

    fn start_of_line(&self, offset: usize) -> usize {
        let first = if self.text.as_bytes().starts_with(BYTE_ORDER_MARK) { BYTE_ORDER_MARK.len() } else { 0 };
        self.text[..offset].rfind('\n').map_or(first.min(offset), |at| at + 1)
    }

    /// The ending of the line at an offset, or of the one before it if the file ends without one.
    fn line_ending(&self, offset: usize) -> &'static str {
        let end = self.text[offset..].find('\n').map(|at| offset + at).or(self.text.rfind('\n'));
        if end.is_some_and(|end| self.text[..end].ends_with('\r')) { "\r\n" } else { "\n" }
    }
}

impl PartialEq for Node<'_> {
    fn eq(&self, other: &Self) -> bool {
        self.node == other.node
    }
}

impl<'a> Node<'a> {
    fn with(self, node: tree_sitter::Node<'a>) -> Self {
        Self { node, ..self }
    }

    /// The same for no two nodes of a project.
    pub fn id(self) -> usize {
        self.node.id()
    }

    /// Its name in tree-sitter's grammar of Python.
    pub fn kind(self) -> &'static str {
        self.node.kind()
    }

    pub fn is(self, kind: &str) -> bool {
        self.kind() == kind
    }

    pub fn text(self) -> &'a str {
        &self.file.text[self.node.byte_range()]
    }

    pub fn start(self) -> usize {
        self.node.start_byte()
    }

    /// A block takes in the comments that follow it. They are left out here.
    pub fn end(self) -> usize {
        let mut cursor = self.node.walk();
        let last = self.node.children(&mut cursor).filter(|child| !child.is_extra()).last();
        last.filter(|_| !self.is("string")).map_or(self.node.end_byte(), |last| self.with(last).end())
    }

    pub fn line(self) -> u32 {
        self.node.start_position().row as u32 + 1
    }

    pub fn last_line(self) -> u32 {
        self.line() + self.file.text[self.start()..self.end()].matches('\n').count() as u32
    }

    pub fn field(self, name: &str) -> Option<Self> {
        self.node.child_by_field_name(name).map(|node| self.with(node))
    }

    /// Whether it is this field of its parent.
    pub fn is_field(self, name: &str) -> bool {
        self.parent().and_then(|parent| parent.field(name)) == Some(self)
    }

    pub fn parent(self) -> Option<Self> {
        self.node.parent().map(|node| self.with(node))
    }

    /// From the node itself outwards.
    pub fn ancestry(self) -> impl Iterator<Item = Self> {
        std::iter::successors(Some(self), |node| node.parent())
    }

    /// Without punctuation and comments.
    pub fn children(self) -> Vec<Self> {
        let mut cursor = self.node.walk();
        self.node.named_children(&mut cursor).filter(|child| !child.is_extra()).map(|node| self.with(node)).collect()
    }

    /// The node itself and all under it, in the order of the source.
    pub fn descendants(self) -> Vec<Self> {
        let mut pending = vec![self];
        std::iter::from_fn(|| pending.pop().inspect(|node| pending.extend(node.children().into_iter().rev()))).collect()
    }

    pub fn contains(self, other: Self) -> bool {
        other.ancestry().any(|node| node == self)
    }

    pub fn calls(self) -> impl Iterator<Item = Self> {
        self.descendants().into_iter().filter(|node| node.is("call"))
    }

    pub fn mentions(self, name: &str) -> bool {
        self.descendants().into_iter().any(|node| node.is_variable() && node.text() == name)
    }

    /// Whether it is a name that stands for a variable, and not an attribute's or a keyword's.
    pub fn is_variable(self) -> bool {
        let is_keyword = self.parent().is_some_and(|it| it.is("keyword_argument")) && self.is_field("name");
        self.is("identifier") && !self.is_field("attribute") && !is_keyword
    }

    pub fn is_statement(self) -> bool {
        self.parent().is_some_and(|parent| parent.is("block") || parent.is("module"))
    }

    pub fn statement(self) -> Option<Self> {
        self.ancestry().find(|node| node.is_statement())
    }

    /// The statements after this one in its block.
    pub fn following(self) -> Vec<Self> {
        self.parent().into_iter().flat_map(Self::children).filter(|it| it.start() > self.start()).collect()
    }

    /// The function that it is in, or the module.
    pub fn scope(self) -> Self {
        self.ancestry().skip(1).find(|node| node.is("function_definition")).unwrap_or(self.file.root())
    }

    /// The innermost loop or function that it is in.
    pub fn repeated_by(self) -> Option<Self> {
        self.ancestry()
            .skip(1)
            .find(|it| matches!(it.kind(), "for_statement" | "while_statement" | "function_definition"))
    }

    /// The last name in `a`, `x.a`, `x.a(...)` or `def a`.
    pub fn name(self) -> &'a str {
        match self.kind() {
            "identifier" => self.text(),
            _ => ["attribute", "function", "name"].into_iter().find_map(|it| self.field(it)).map_or("", Self::name),
        }
    }

    /// What a method is called on: `x` in `x.a(...)`.
    pub fn receiver(self) -> Option<Self> {
        self.field("function")?.field("object")
    }

    /// The start of a chain: `x` in `x.a[0].b(...)`.
    pub fn head(self) -> Self {
        let inner = match self.kind() {
            "subscript" => self.field("value"),
            _ => self.field("object").or(self.field("function")),
        };
        inner.map_or(self, Self::head)
    }

    /// Of a call.
    pub fn arguments(self) -> Vec<Self> {
        let list = self.field("arguments");
        list.map_or_else(Vec::new, |list| if list.is("argument_list") { list.children() } else { vec![list] })
    }

    /// Nothing if something else comes before it on its line, as in `if done: close()`.
    pub fn indent(self) -> Option<&'a str> {
        Some(&self.file.text[self.file.start_of_line(self.start())..self.start()]).filter(|it| it.trim().is_empty())
    }

    /// What this file adds to the indent for a block.
    pub fn one_indent(self) -> &'a str {
        let of_block = |block: Self| block.children().first()?.indent()?.strip_prefix(block.parent()?.indent()?);
        self.ancestry().filter(|node| node.is("block")).find_map(of_block).unwrap_or("    ")
    }

    /// Whether nothing but a comment follows it on its last line.
    pub fn ends_its_line(self) -> bool {
        self.file.text[self.end()..].lines().next().is_none_or(|it| it.trim().is_empty() || it.trim().starts_with('#'))
    }

    /// Where its lines start, but for those that are empty or inside a string.
    pub fn line_starts(self) -> Vec<usize> {
        let strings = Vec::from_iter(self.descendants().into_iter().filter(|node| node.is("string")));
        let is_text = |at: &usize| strings.iter().any(|string| (string.start() + 1..string.end()).contains(at));
        let later = self.file.text[self.start()..self.end()].match_indices('\n').map(|(at, _)| self.start() + at + 1);
        let later = later.filter(|at| !is_text(at) && !self.file.text[*at..].starts_with(['\r', '\n']));
        [self.file.start_of_line(self.start())].into_iter().chain(later).collect()
    }

    /// A new line before a statement, with its indent.
    pub fn precede(self, line: &str) -> Option<Edit> {
        let text = [self.indent()?, line, self.file.line_ending(self.start())].concat();
        Some(self.file.insert(self.file.start_of_line(self.start()), text))
    }

    /// New lines after a statement, with its indent.
    pub fn follow(self, lines: &[&str]) -> Option<Edit> {
        let (indent, ending) = (self.indent().filter(|_| self.ends_its_line())?, self.file.line_ending(self.end()));
        let rest = self.file.text[self.end()..].lines().next().unwrap_or_default();
        let text = String::from_iter(lines.iter().flat_map(|line| [ending, indent, line]));
        // A name that was copied from a file in another encoding has lost its letters.
        Some(self.file.insert(self.end() + rest.len(), text)).filter(|edit| !edit.replacement.contains('?'))
    }

    /// Puts text around an expression.
    pub fn surround(self, before: &str, after: &str) -> Vec<Edit> {
        let both = [(self.start(), before), (self.end(), after)];
        both.into_iter().filter(|(_, text)| !text.is_empty()).map(|(at, text)| self.file.insert(at, text)).collect()
    }

    /// Calls a method, written as `.item()`, on an expression.
    pub fn append(self, method: &str) -> Vec<Edit> {
        match self.kind() {
            "identifier" | "attribute" | "subscript" | "call" | "parenthesized_expression" => self.surround("", method),
            _ => self.surround("(", &format!("){method}")),
        }
    }
}
