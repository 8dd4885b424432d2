//! Works out the constants of `firmware-iface`, and the sizes of its types.

use anyhow::{Context, Result, bail};
use syn::{BinOp, Expr, ExprLit, GenericArgument, Lit, Path, PathArguments, Type};

use super::items::{Kind, Module};

/// The whole crate, in which names are looked up.
pub struct Values<'a> {
    modules: &'a [Module],
}

impl<'a> Values<'a> {
    pub fn of(modules: &'a [Module]) -> Self {
        Self { modules }
    }

    /// The value of an expression in `module`.
    pub fn number(&self, expression: &Expr, module: &Module) -> Result<u64> {
        match expression {
            Expr::Lit(ExprLit { lit: Lit::Int(number), .. }) => Ok(number.base10_parse()?),
            Expr::Paren(inner) => self.number(&inner.expr, module),
            Expr::Cast(cast) => self.number(&cast.expr, module),
            Expr::Path(name) => self.constant(&name.path, module),
            Expr::Binary(binary) => {
                let left = self.number(&binary.left, module)?;
                let right = self.number(&binary.right, module)?;
                Ok(match binary.op {
                    BinOp::Add(_) => left + right,
                    BinOp::Sub(_) => left - right,
                    BinOp::Mul(_) => left * right,
                    BinOp::Div(_) => left / right,
                    BinOp::Shl(_) => left << right,
                    BinOp::BitOr(_) => left | right,
                    _ => bail!("teach {} this operator", file!()),
                })
            }
            Expr::Call(call) => {
                let Expr::Path(function) = &*call.func else { bail!("not a plain call") };
                let function = function.path.segments.last().context("no function")?;
                if let PathArguments::AngleBracketed(generics) = &function.arguments
                    && let Some(GenericArgument::Type(of)) = generics.args.first()
                    && function.ident == "size_of"
                {
                    return Ok(self.describe(of, module)?.1);
                }
                if let Some(Expr::Unary(bytes)) = call.args.first()
                    && let Expr::Lit(ExprLit { lit: Lit::ByteStr(text), .. }) = &*bytes.expr
                    && function.ident == "from_le_bytes"
                {
                    return Ok(text
                        .value()
                        .iter()
                        .rfold(0, |sum, &byte| sum << 8 | u64::from(byte)));
                }
                bail!("teach {} the function `{}`", file!(), function.ident)
            }
            _ => bail!("teach {} this kind of expression", file!()),
        }
    }

    fn constant(&self, path: &Path, from: &Module) -> Result<u64> {
        let mut names = path.segments.iter().rev().map(|segment| segment.ident.to_string());
        let (name, qualifier) = (names.next().context("no name")?, names.next());
        let defined = |module: &&Module| module.constants.iter().any(|found| found.name == name);
        let is_meant = |module: &&Module| match &qualifier {
            Some(qualifier) => module.name.split('/').any(|part| part == qualifier),
            None => module.name == from.name,
        };
        let candidates: Vec<_> = self.modules.iter().filter(defined).collect();
        let module = match (candidates.iter().copied().find(is_meant), &candidates[..]) {
            (Some(module), _) | (None, &[module]) => module,
            _ => bail!("cannot tell which constant `{name}` is; name its module"),
        };
        let constant = module.constants.iter().find(|found| found.name == name).context("lost")?;
        self.number(&constant.value, module)
    }

    /// How a type is written on the page, and its size. Nothing that crosses the bus has padding.
    pub fn describe(&self, of: &Type, module: &Module) -> Result<(String, u64)> {
        let name = match of {
            Type::Array(array) => {
                let (element, bytes) = self.describe(&array.elem, module)?;
                let len = self.number(&array.len, module)?;
                return Ok((format!("{len} × {element}"), len * bytes));
            }
            Type::Path(name) => name.path.segments.last().context("no type")?.ident.to_string(),
            _ => bail!("teach {} this kind of type", file!()),
        };
        if let Some(Ok(bits)) = name.strip_prefix(['u', 'U']).map(str::parse::<u64>) {
            return Ok((name.to_lowercase(), bits / 8));
        }
        if name == "Handle" {
            let bytes = size_of::<uenic_firmware_iface::Handle>() as u64;
            return Ok(("handle: u16 slot, u16 generation".into(), bytes));
        }
        for module in self.modules {
            for item in module.items.iter().filter(|item| item.name == name) {
                if let Kind::Layout { bytes, .. } = &item.kind {
                    return Ok((format!("[`{name}`]"), self.number(bytes, module)?));
                }
            }
        }
        bail!("the size of `{name}` is not known")
    }

    /// Whether the page has a heading of this name.
    pub fn has_item(&self, name: &str) -> bool {
        self.modules.iter().flat_map(|module| &module.items).any(|item| item.name == name)
    }
}
