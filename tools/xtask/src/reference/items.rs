//! Reads what a module of `firmware-iface` defines, mostly through that crate's macros.

use anyhow::{Result, bail};
use syn::parse::{ParseStream, Parser};
use syn::{
    Attribute, Expr, ExprLit, Field, FieldsNamed, Ident, Lit, LitInt, Meta, Token, Type,
    Visibility, braced, bracketed, parenthesized,
};

/// One source file.
pub struct Module {
    pub name: String,
    pub doc: String,
    /// The modules that it declares, in files of their own.
    pub children: Vec<String>,
    pub constants: Vec<Constant>,
    pub items: Vec<Item>,
}

pub struct Constant {
    pub name: String,
    pub doc: String,
    pub is_public: bool,
    pub value: Expr,
}

/// What gets a heading and a table.
pub struct Item {
    pub name: String,
    pub doc: String,
    pub kind: Kind,
}

pub enum Kind {
    /// Bytes that cross the bus. A command has an opcode.
    Layout {
        opcode: Option<u64>,
        bytes: Expr,
        fields: Vec<Member<Type>>,
    },
    /// Stable numbers.
    Codes(Vec<Member<u64>>),
    /// Codes, each with the names and forms of its arguments.
    Events(Vec<Member<(u64, Vec<String>)>>),
    Counters(Vec<Member<()>>),
    /// The constants of an inline module, which are tags or masks.
    Group(Vec<Constant>),
    /// Parts of a word, each with its bits.
    Bits(Vec<Member<String>>),
}

/// A row of an item's table.
pub struct Member<T> {
    pub name: String,
    pub doc: String,
    pub value: T,
}

impl Module {
    /// Fails on a macro that it does not know, so that the page never lacks something in silence.
    pub fn parse(name: &str, source: &str) -> Result<Self> {
        let file = syn::parse_file(source)?;
        Self::of(name, &file.attrs, file.items)
    }

    fn of(name: &str, attributes: &[Attribute], contents: Vec<syn::Item>) -> Result<Self> {
        let (mut children, mut constants, mut items) = (Vec::new(), Vec::new(), Vec::new());
        for item in contents {
            match item {
                syn::Item::Mod(child) if child.ident != "tests" => {
                    let name = child.ident.to_string();
                    let Some((_, contents)) = child.content else {
                        children.push(name);
                        continue;
                    };
                    let inner = Self::of(&name, &child.attrs, contents)?;
                    items.push(Item { name, doc: inner.doc, kind: Kind::Group(inner.constants) });
                    items.extend(inner.items);
                }
                syn::Item::Const(constant) => constants.push(Constant {
                    name: constant.ident.to_string(),
                    doc: doc(&constant.attrs),
                    is_public: matches!(constant.vis, Visibility::Public(_)),
                    value: *constant.expr,
                }),
                syn::Item::Macro(call) if call.ident.is_none() => {
                    let name = call.mac.path.segments.last().map(|last| last.ident.to_string());
                    let parser: fn(ParseStream) -> syn::Result<Vec<Item>> = match name.as_deref() {
                        Some("layout") => |input| Ok(vec![layout(input)?]),
                        Some("commands") => commands,
                        Some("codes") => |input| Ok(vec![codes(input)?]),
                        Some("described") => |input| Ok(vec![described(input)?]),
                        Some("events") => |input| Ok(vec![events(input)?]),
                        Some("counters") => |input| Ok(vec![counters(input)?]),
                        Some("bitfield") => |input| Ok(bits(input)?.into_iter().collect()),
                        _ => bail!("teach {} the macro `{}`", file!(), name.unwrap_or_default()),
                    };
                    items.extend(parser.parse2(call.mac.tokens)?);
                }
                _ => {}
            }
        }
        Ok(Self { name: name.to_owned(), doc: doc(attributes), children, constants, items })
    }
}

fn doc(attributes: &[Attribute]) -> String {
    let lines = attributes.iter().filter_map(|attribute| match &attribute.meta {
        Meta::NameValue(pair) if pair.path.is_ident("doc") => match &pair.value {
            Expr::Lit(ExprLit { lit: Lit::Str(line), .. }) => Some(line.value()),
            _ => None,
        },
        _ => None,
    });
    lines.map(|line| line.strip_prefix(' ').unwrap_or(&line).to_owned() + "\n").collect()
}

fn repeat<T>(
    input: ParseStream,
    one: impl Fn(ParseStream) -> syn::Result<T>,
) -> syn::Result<Vec<T>> {
    std::iter::from_fn(|| (!input.is_empty()).then(|| one(input))).collect()
}

/// `/// Doc` and `Name`.
fn doc_and_name(input: ParseStream) -> syn::Result<(String, String)> {
    Ok((doc(&input.call(Attribute::parse_outer)?), input.parse::<Ident>()?.to_string()))
}

/// Rows of `/// Doc`, `Name`, whatever `value` takes, and a comma.
fn members<T>(
    input: ParseStream,
    value: impl Fn(ParseStream) -> syn::Result<T>,
) -> syn::Result<Vec<Member<T>>> {
    repeat(input, |input| {
        let ((doc, name), value) = (doc_and_name(input)?, value(input)?);
        input.parse::<Token![,]>()?;
        Ok(Member { name, doc, value })
    })
}

/// `= 7`.
fn code(input: ParseStream) -> syn::Result<u64> {
    input.parse::<Token![=]>()?;
    input.parse::<LitInt>()?.base10_parse()
}

/// `Name [bytes] { fields }`, with `= opcode` after the name of a command.
fn layout(input: ParseStream) -> syn::Result<Item> {
    let (text, name) = doc_and_name(input)?;
    let opcode = input.peek(Token![=]).then(|| code(input)).transpose()?;
    let size;
    bracketed!(size in input);
    let member = |Field { attrs, ident, ty, .. }| Member {
        name: ident.map(|name: Ident| name.to_string()).unwrap_or_default(),
        doc: doc(&attrs),
        value: ty,
    };
    let fields = input.parse::<FieldsNamed>()?.named.into_iter().map(member).collect();
    Ok(Item { name, doc: text, kind: Kind::Layout { opcode, bytes: size.parse()?, fields } })
}

/// Layouts with opcodes. The table of the opcodes comes first.
fn commands(input: ParseStream) -> syn::Result<Vec<Item>> {
    let mut items = repeat(input, layout)?;
    let opcodes = items.iter().filter_map(|Item { name, kind, .. }| {
        let &Kind::Layout { opcode, .. } = kind else { return None };
        Some(Member { name: name.clone(), doc: format!("See [`{name}`]."), value: opcode? })
    });
    let (doc, kind) = ("Which command a request holds.".into(), Kind::Codes(opcodes.collect()));
    items.insert(0, Item { name: "Opcode".into(), doc, kind });
    Ok(items)
}

/// `Name { Variant = code: "text", }`.
fn described(input: ParseStream) -> syn::Result<Item> {
    let (doc, name) = doc_and_name(input)?;
    let variants;
    braced!(variants in input);
    let variants = members(&variants, |input| {
        let code = code(input)?;
        input.parse::<Token![:]>()?;
        Ok((code, input.parse::<syn::LitStr>()?.value()))
    })?;
    let codes = variants.into_iter().map(|Member { name, value: (value, doc), .. }| Member {
        name,
        doc,
        value,
    });
    Ok(Item { name, doc, kind: Kind::Codes(codes.collect()) })
}

/// `Name { Variant = code, }`.
fn codes(input: ParseStream) -> syn::Result<Item> {
    let (doc, name) = doc_and_name(input)?;
    let variants;
    braced!(variants in input);
    Ok(Item { name, doc, kind: Kind::Codes(members(&variants, code)?) })
}

/// `Variant = code (argument: Form),`.
fn events(input: ParseStream) -> syn::Result<Item> {
    let argument = |input: ParseStream| {
        let name = input.parse::<Ident>()?;
        input.parse::<Token![:]>()?;
        Ok(format!("`{name}` ({})", input.parse::<Ident>()?))
    };
    let events = members(input, |input| {
        let code = code(input)?;
        let arguments;
        parenthesized!(arguments in input);
        Ok((code, arguments.parse_terminated(argument, Token![,])?.into_iter().collect()))
    })?;
    Ok(Item {
        name: "Event".into(),
        doc: "What a record tells.".into(),
        kind: Kind::Events(events),
    })
}

/// `name,`.
fn counters(input: ParseStream) -> syn::Result<Item> {
    let doc = "They cross the bus as 64-bit words, and count from power-on, across resets.".into();
    Ok(Item { name: "Counters".into(), doc, kind: Kind::Counters(members(input, |_| Ok(()))?) })
}

/// `pub struct Name(u32);`, then rows of `pub u8, getter, setter: high, low;`. `None` if private.
fn bits(input: ParseStream) -> syn::Result<Option<Item>> {
    let word: syn::ItemStruct = input.parse()?;
    let parts = repeat(input, |input| {
        let doc = doc(&input.call(Attribute::parse_outer)?);
        input.parse::<Visibility>()?;
        let names =
            syn::punctuated::Punctuated::<Ident, Token![,]>::parse_separated_nonempty(input)?;
        let name = names[names.len().saturating_sub(2)].to_string();
        input.parse::<Token![:]>()?;
        let mut value = input.parse::<LitInt>()?.to_string();
        if input.parse::<Option<Token![,]>>()?.is_some() {
            value = format!("{value}:{}", input.parse::<LitInt>()?);
        }
        input.parse::<Token![;]>()?;
        Ok(Member { name, doc, value })
    })?;
    let item =
        Item { name: word.ident.to_string(), doc: doc(&word.attrs), kind: Kind::Bits(parts) };
    Ok(matches!(word.vis, Visibility::Public(_)).then_some(item))
}
