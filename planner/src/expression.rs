//! The allow-list: which expressions the host can evaluate, and their form on tokens.
//!
//! Every function here returns `None` for what it does not know, which leaves it trusted.

use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::common::{DFSchema, Result, ScalarValue};
use datafusion::logical_expr::expr::{Cast, InList, TryCast};
use datafusion::logical_expr::{BinaryExpr, Expr, Operator, binary_expr, lit};
use veilql_cryptoboxes::Reveals;
use veilql_dialect::walk::has;
use veilql_exec::OreComparison;
use veilql_protocol::canonical::Position;
use veilql_protocol::manifest::Encoding;

use crate::constant::{Constants, position, uncast};
use crate::ore::OreColumn;
use crate::subtree::{CipherColumn, Token, Tracked};

/// An expression that waits for the trusted stage may grow to this many nodes.
const MAX_DEFERRED_NODES: usize = 500;

/// Translates expressions over a node's input.
pub(crate) struct Translator<'a> {
    pub schema: &'a DFSchema,
    pub columns: &'a [Tracked],
    pub constants: &'a mut Constants,
    /// Whether the host may be given constants in the clear.
    pub clear_constants: bool,
}

impl Translator<'_> {
    /// Tracks the expression's value without evaluating it anywhere yet.
    pub fn track(&mut self, expression: &Expr) -> Option<Tracked> {
        if let Expr::Alias(alias) = expression {
            return self.track(&alias.expr);
        }
        if let Some(tracked) = self.tracked(expression) {
            return Some(tracked.clone());
        }
        let value = substitute(expression, |column| Some(self.tracked(column)?.value.clone()))?;
        let mut nodes = 0;
        let small = !value
            .exists(|_| {
                nodes += 1;
                Ok(nodes > MAX_DEFERRED_NODES)
            })
            .ok()?;
        small.then(|| {
            let token = (self.cipher(expression).map(Token::Cipher))
                .or_else(|| self.ore(expression).map(Token::Ore))
                .or_else(|| self.clear(expression).map(Token::Clear))
                .or_else(|| self.predicate(expression).map(Token::Predicate));
            Tracked { value, token }
        })
    }

    /// The expression as it is, if it reads values that the host has in the clear and no others.
    pub fn clear(&self, expression: &Expr) -> Option<Expr> {
        let has_constant = || has(expression, |part| part.as_literal().is_some());
        if !expression.any_column_refs() || !self.clear_constants && has_constant() {
            return None;
        }
        substitute(expression, |column| match &self.tracked(column)?.token {
            Some(Token::Clear(clear)) => Some(clear.clone()),
            _ => None,
        })
    }

    /// Tokens that tell the expression's values apart just as SQL does, and if `need` is
    /// [`Reveals::Order`] order them so. Floats are left out: DataFusion's operators disagree with
    /// each other on the two zeros.
    pub fn key(&self, expression: &Expr, need: Reveals) -> Option<CipherColumn> {
        self.exact(expression, need)
            .filter(|cipher| !matches!(cipher.encoding, Encoding::Float { .. }))
    }

    /// The two sides of a comparison, in a form that the host can compare.
    pub fn pair(
        left: (&Self, &Expr),
        right: (&Translator, &Expr),
        need: Reveals,
    ) -> Option<(Expr, Expr)> {
        match (left.0.key(left.1, need), right.0.key(right.1, need)) {
            (Some(left), Some(right)) if left.key == right.key => {
                Some((left.column.into(), right.column.into()))
            }
            _ => left.0.clear(left.1).zip(right.0.clear(right.1)),
        }
    }

    /// Something that is NULL just when the expression is.
    pub fn nullness(&self, expression: &Expr) -> Option<Expr> {
        self.cipher(expression)
            .map(|cipher| cipher.column.into())
            .or_else(|| self.clear(expression))
    }

    pub fn predicate(&mut self, predicate: &Expr) -> Option<Expr> {
        if let Some(clear) = self.clear(predicate) {
            return Some(clear);
        }
        let mut inner = |inner: &Expr| self.predicate(inner).map(Box::new);
        Some(match predicate {
            Expr::Alias(alias) => *inner(&alias.expr)?,
            Expr::Literal(ScalarValue::Boolean(None), _) => predicate.clone(),
            Expr::BinaryExpr(BinaryExpr {
                left,
                op: op @ (Operator::And | Operator::Or),
                right,
            }) => Expr::BinaryExpr(BinaryExpr::new(inner(left)?, *op, inner(right)?)),
            Expr::Not(operand) => Expr::Not(inner(operand)?),
            Expr::IsTrue(operand) => Expr::IsTrue(inner(operand)?),
            Expr::IsFalse(operand) => Expr::IsFalse(inner(operand)?),
            Expr::IsNotTrue(operand) => Expr::IsNotTrue(inner(operand)?),
            Expr::IsNotFalse(operand) => Expr::IsNotFalse(inner(operand)?),
            Expr::IsNull(operand) | Expr::IsUnknown(operand) => self.nullness(operand)?.is_null(),
            Expr::IsNotNull(operand) | Expr::IsNotUnknown(operand) => {
                self.nullness(operand)?.is_not_null()
            }
            Expr::BinaryExpr(BinaryExpr { left, op, right }) => {
                self.comparison(left, *op, right)?
            }
            Expr::InList(list) => self.in_list(list)?,
            Expr::Column(_) => match &self.tracked(predicate)?.token {
                Some(Token::Predicate(predicate)) => predicate.clone(),
                _ => self.comparison(predicate, Operator::Eq, &lit(true))?,
            },
            _ => return None,
        })
    }

    fn comparison(&mut self, left: &Expr, operator: Operator, right: &Expr) -> Option<Expr> {
        use Operator::{Eq, Gt, GtEq, IsDistinctFrom, IsNotDistinctFrom, Lt, LtEq, NotEq};
        let need = match operator {
            Eq | NotEq | IsDistinctFrom | IsNotDistinctFrom => Reveals::Equality,
            Lt | LtEq | Gt | GtEq => Reveals::Order,
            _ => return None,
        };
        let constant = match (left, right) {
            (_, Expr::Literal(constant, _)) => constant,
            (Expr::Literal(..), _) => return self.comparison(right, operator.swap()?, left),
            _ => {
                return Self::pair((self, left), (self, right), need)
                    .map(|(left, right)| binary_expr(left, operator, right));
            }
        };

        if let Some(ore) = self.ore(left) {
            return ore.comparison(operator, constant, self.constants);
        }
        let cipher = self.exact(left, need)?;
        let tokens = || Expr::from(cipher.column.clone());
        // Comparing a column with itself gives the same answer for every row, but NULL for NULL.
        let always = |answer| binary_expr(tokens(), if answer { Eq } else { NotEq }, tokens());
        Some(match (position(constant, cipher.encoding)?, operator) {
            (Position::At(value), _) => {
                binary_expr(tokens(), operator, self.encrypt(&cipher, &value)?)
            }
            (Position::After(floor), Lt | LtEq) => {
                binary_expr(tokens(), LtEq, self.encrypt(&cipher, &floor)?)
            }
            (Position::After(floor), Gt | GtEq) => {
                binary_expr(tokens(), Gt, self.encrypt(&cipher, &floor)?)
            }
            (_, IsDistinctFrom | IsNotDistinctFrom) => return None,
            (_, _) => always(matches!(operator, NotEq | Gt | GtEq)),
        })
    }

    fn in_list(&mut self, InList { expr, list, negated }: &InList) -> Option<Expr> {
        if let Some(ore) = self.ore(expr) {
            return ore
                .in_list(list, self.constants)
                .map(|test| if *negated { !test } else { test });
        }
        let cipher = self.exact(expr, Reveals::Equality)?;
        let mut tokens = Vec::new();
        for item in list {
            let constant = item.as_literal()?;
            if constant.is_null() {
                tokens.push(lit(ScalarValue::try_from(cipher.cryptobox.token_type()?).ok()?));
            } else if let Position::At(value) = position(constant, cipher.encoding)? {
                tokens.push(self.encrypt(&cipher, &value)?);
            }
        }
        // The order in which they were written would hint at which token is which value.
        tokens.sort_by(|a, b| a.partial_cmp(b).unwrap_or(std::cmp::Ordering::Equal));
        (!tokens.is_empty()).then(|| Expr::from(cipher.column).in_list(tokens, *negated))
    }

    fn encrypt(&mut self, cipher: &CipherColumn, value: &arrow::array::ArrayRef) -> Option<Expr> {
        let token = ScalarValue::try_from_array(&cipher.cryptobox.tokens(value).ok()?, 0).ok()?;
        self.constants.insert((token.clone(), cipher.key));
        Some(lit(token))
    }

    fn exact(&self, expression: &Expr, need: Reveals) -> Option<CipherColumn> {
        self.cipher(expression)
            .filter(|cipher| !cipher.of_lower && cipher.cryptobox.reveals() >= need)
    }

    /// The tokens of a column, seen through casts that lose nothing and through `lower`.
    fn cipher(&self, expression: &Expr) -> Option<CipherColumn> {
        match uncast(expression, self.schema) {
            Expr::ScalarFunction(call) if call.name() == "lower" => {
                let cipher = self.cipher(call.args.first()?)?;
                cipher.of_lower.then_some(CipherColumn { of_lower: false, ..cipher })
            }
            column => match &self.tracked(column)?.token {
                Some(Token::Cipher(cipher)) => Some(cipher.clone()),
                _ => None,
            },
        }
    }

    fn ore(&self, expression: &Expr) -> Option<OreColumn> {
        match &self.tracked(uncast(expression, self.schema))?.token {
            Some(Token::Ore(ore)) => Some(ore.clone()),
            _ => None,
        }
    }

    fn tracked(&self, expression: &Expr) -> Option<&Tracked> {
        self.columns.get(self.schema.maybe_index_of_column(expression.try_as_col()?)?)
    }
}

/// Replaces each column and drops each alias. `None` unless the expression depends on its row
/// alone, so that it gives the same value wherever and however often it is evaluated.
fn substitute(expression: &Expr, replacement: impl Fn(&Expr) -> Option<Expr>) -> Option<Expr> {
    let known = |part: &Expr| match part {
        Expr::Column(_) => replacement(part).is_some(),
        // With the key of `hmac`, the host could test guesses at the pseudonyms of any column.
        Expr::ScalarFunction(call) => !part.is_volatile_node() && call.name() != "hmac",
        Expr::Alias(_)
        | Expr::Literal(..)
        | Expr::BinaryExpr(_)
        | Expr::Like(_)
        | Expr::SimilarTo(_)
        | Expr::Not(_)
        | Expr::IsNull(_)
        | Expr::IsNotNull(_)
        | Expr::IsTrue(_)
        | Expr::IsFalse(_)
        | Expr::IsUnknown(_)
        | Expr::IsNotTrue(_)
        | Expr::IsNotFalse(_)
        | Expr::IsNotUnknown(_)
        | Expr::Negative(_)
        | Expr::Between(_)
        | Expr::Case(_)
        | Expr::Cast(_)
        | Expr::TryCast(_)
        | Expr::InList(_) => true,
        _ => false,
    };
    if has(expression, |part| !known(part)) {
        return None;
    }
    let replace = |part: Expr| -> Result<_> {
        Ok(match part {
            Expr::Alias(alias) => Transformed::yes(*alias.expr),
            Expr::Column(_) => replacement(&part).map_or(Transformed::no(part), Transformed::yes),
            _ => Transformed::no(part),
        })
    };
    expression.clone().transform_up(replace).ok().map(|replaced| replaced.data)
}

/// Whether an expression may raise an error on some rows.
pub(crate) fn can_fail(expression: &Expr) -> bool {
    let fails = |part: &Expr| match part {
        Expr::BinaryExpr(binary) => binary.op.is_numerical_operators(),
        Expr::ScalarFunction(_) => OreComparison::of(part).is_none(),
        _ => matches!(part, Expr::Cast(_)),
    };
    has(expression, fails)
}

/// Whether an expression is NULL whenever its column is, as an outer join needs.
pub(crate) fn keeps_null(expression: &Expr) -> bool {
    match expression {
        Expr::Column(_) => true,
        Expr::Cast(Cast { expr, .. }) | Expr::TryCast(TryCast { expr, .. }) => keeps_null(expr),
        Expr::ScalarFunction(call) => call.name() == "lower" && call.args.iter().all(keeps_null),
        _ => false,
    }
}
