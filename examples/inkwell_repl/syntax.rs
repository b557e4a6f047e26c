//! From a line of text to a tree.

pub(crate) enum Line<'a> {
    Empty,
    Definition { name: &'a str, parameters: Vec<&'a str>, body: Expression<'a> },
    Expression(Expression<'a>),
}

pub(crate) enum Expression<'a> {
    Number(f64),
    Variable(&'a str),
    Binary(&'a str, Box<[Self; 2]>),
    Call(&'a str, Vec<Self>),
    If(Box<[Self; 3]>),
}

/// The operators, the loosest first.
const OPERATORS: [&[&str]; 3] = [&["<", ">"], &["+", "-"], &["*", "/"]];

pub(crate) fn parse(line: &str) -> Result<Line<'_>, String> {
    let mut parser = Parser(line.split('#').next().unwrap_or_default());
    let line = if parser.peek().is_empty() {
        Line::Empty
    } else if parser.eat("def") {
        let name = parser.name()?;
        parser.expect("(")?;
        let parameters = parser.list(Parser::name)?;
        Line::Definition { name, parameters, body: parser.expression()? }
    } else {
        Line::Expression(parser.expression()?)
    };
    if parser.peek().is_empty() { Ok(line) } else { Err(parser.expected("an operator")) }
}

/// The rest of the line.
struct Parser<'a>(&'a str);

impl<'a> Parser<'a> {
    /// The next token: a word, a number or one other character. It is empty at the end.
    fn peek(&self) -> &'a str {
        let rest = self.0.trim_start();
        let word = rest.find(|c: char| !c.is_alphanumeric() && c != '_' && c != '.');
        &rest[..word.unwrap_or(rest.len()).max(rest.ceil_char_boundary(1))]
    }

    fn next(&mut self) -> &'a str {
        let token = self.peek();
        self.0 = &self.0.trim_start()[token.len()..];
        token
    }

    fn eat(&mut self, token: &str) -> bool {
        self.peek() == token && self.next() == token
    }

    fn expect(&mut self, token: &str) -> Result<(), String> {
        if self.eat(token) { Ok(()) } else { Err(self.expected(&format!("`{token}`"))) }
    }

    fn expected(&self, what: &str) -> String {
        match self.peek() {
            "" => format!("expected {what} before the end of the line"),
            token => format!("expected {what}, not `{token}`"),
        }
    }

    fn name(&mut self) -> Result<&'a str, String> {
        let is_name = self.peek().starts_with(|c: char| c.is_alphabetic() || c == '_');
        if is_name { Ok(self.next()) } else { Err(self.expected("a name")) }
    }

    /// Items, which commas may separate, and a closing parenthesis.
    fn list<T>(&mut self, item: fn(&mut Self) -> Result<T, String>) -> Result<Vec<T>, String> {
        let mut items = Vec::new();
        while !self.eat(")") {
            items.push(item(self)?);
            self.eat(",");
        }
        Ok(items)
    }

    fn expression(&mut self) -> Result<Expression<'a>, String> {
        self.binary(&OPERATORS)
    }

    fn binary(&mut self, operators: &[&[&str]]) -> Result<Expression<'a>, String> {
        let [loosest, tighter @ ..] = operators else { return self.operand() };
        let mut left = self.binary(tighter)?;
        while loosest.contains(&self.peek()) {
            left = Expression::Binary(self.next(), Box::new([left, self.binary(tighter)?]));
        }
        Ok(left)
    }

    fn operand(&mut self) -> Result<Expression<'a>, String> {
        if self.eat("-") {
            Ok(Expression::Binary("*", Box::new([Expression::Number(-1.0), self.operand()?])))
        } else if self.eat("(") {
            let inner = self.expression()?;
            self.expect(")").map(|()| inner)
        } else if self.eat("if") {
            let condition = self.expression()?;
            let then = self.expect("then").and_then(|()| self.expression())?;
            let otherwise = self.expect("else").and_then(|()| self.expression())?;
            Ok(Expression::If(Box::new([condition, then, otherwise])))
        } else if let Ok(name) = self.name() {
            let arguments = self.eat("(").then(|| self.list(Self::expression)).transpose()?;
            Ok(arguments.map_or(Expression::Variable(name), |it| Expression::Call(name, it)))
        } else {
            let number = self.peek().parse().map_err(|_| self.expected("a value"))?;
            self.next();
            Ok(Expression::Number(number))
        }
    }
}
