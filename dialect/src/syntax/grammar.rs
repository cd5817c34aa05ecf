//! sqlparser's generic grammar, with the precedence of operators that PostgreSQL and DuckDB share.
//!
//! Its own lets `IS DISTINCT FROM` swallow an AND (apache/datafusion-sqlparser-rs#2436), reads `^`
//! as XOR (apache/datafusion#22247), and binds `||` tighter than `+` (apache/datafusion#22461). It
//! also takes the end of `1_000` and of `x ISNULL` for an alias, and runs what is in `/*! */`.

use std::any::TypeId;
use std::cell::Cell;

use datafusion::sql::sqlparser::ast::{BinaryOperator, CastKind, Expr, UnaryOperator, Value};
use datafusion::sql::sqlparser::dialect::{Dialect, GenericDialect, Precedence};
use datafusion::sql::sqlparser::keywords::Keyword;
use datafusion::sql::sqlparser::parser::{Parser, ParserError};
use datafusion::sql::sqlparser::tokenizer::{Token, TokenWithSpan};

/// What every statement is parsed with.
#[derive(Debug)]
pub struct Grammar {
    /// The parser tries some constructs in two ways, so nested ones could take it for ever.
    steps_left: Cell<usize>,
}

impl Grammar {
    /// For a statement of so many tokens.
    pub fn for_tokens(count: usize) -> Self {
        Self { steps_left: count.saturating_mul(16).saturating_add(10_000).into() }
    }
}

impl Default for Grammar {
    fn default() -> Self {
        Self::for_tokens(usize::MAX)
    }
}

/// From the loosest to the tightest.
#[derive(Clone, Copy)]
enum Level {
    Or = 1,
    And,
    Not,
    Is,
    Comparison,
    /// BETWEEN, IN, LIKE and SIMILAR TO.
    Membership,
    /// `||`, `~`, `&`, `<<` and all operators that no other level names.
    Other,
    Sum,
    Product,
    Power,
    TimeZone,
    Sign,
    Cast,
    Field,
}

macro_rules! as_in_the_generic_grammar {
    ($($feature:ident,)*) => {$(
        fn $feature(&self) -> bool {
            GenericDialect.$feature()
        }
    )*};
}

impl Dialect for Grammar {
    /// The parser asks this before it accepts some syntax.
    fn dialect(&self) -> TypeId {
        GenericDialect.dialect()
    }

    fn prec_value(&self, precedence: Precedence) -> u8 {
        use Precedence::*;
        let level = match precedence {
            Or => Level::Or,
            And => Level::And,
            UnaryNot => Level::Not,
            Is => Level::Is,
            Eq => Level::Comparison,
            Between | Like => Level::Membership,
            Xor | Ampersand | Caret | Pipe | Colon | PgOther => Level::Other,
            PlusMinus => Level::Sum,
            MulDivModOp => Level::Product,
            AtTz => Level::TimeZone,
            DoubleColon => Level::Cast,
            Period => Level::Field,
        };
        level as u8
    }

    fn get_next_precedence(&self, parser: &Parser) -> Option<Result<u8, ParserError>> {
        use Token::*;
        let level = match parser.peek_token_ref().token {
            Caret => Level::Power,
            ref word if null_test(word).is_some() => Level::Is,
            StringConcat | CaretAt | Tilde | TildeAsterisk | DoubleTilde | DoubleTildeAsterisk => {
                Level::Other
            }
            ExclamationMarkTilde | ExclamationMarkTildeAsterisk => Level::Other,
            ExclamationMarkDoubleTilde | ExclamationMarkDoubleTildeAsterisk => Level::Other,
            _ => return None,
        };
        Some(Ok(level as u8))
    }

    fn parse_prefix(&self, parser: &mut Parser) -> Option<Result<Expr, ParserError>> {
        // No other error ends the parser's attempts.
        let Some(left) = self.steps_left.get().checked_sub(1) else {
            return Some(Err(ParserError::RecursionLimitExceeded));
        };
        self.steps_left.set(left);
        let op = match parser.peek_token_ref().token {
            Token::Word(ref word)
                if word.keyword == Keyword::CAST
                    && parser.peek_nth_token_ref(1).token == Token::LParen =>
            {
                parser.advance_token();
                return Some(parser.parse_cast_expr(CastKind::Cast));
            }
            Token::Plus => UnaryOperator::Plus,
            Token::Minus => UnaryOperator::Minus,
            Token::SingleQuotedString(_)
                if matches!(parser.peek_nth_token_ref(1).token, Token::SingleQuotedString(_)) =>
            {
                return Some(
                    parser.expected("|| or a comma between two texts", parser.peek_nth_token(1)),
                );
            }
            _ => {
                let digits = respelled_number(parser.peek_token_ref())?;
                parser.advance_token();
                return Some(digits.map(|digits| Expr::value(Value::Number(digits, false))));
            }
        };
        parser.advance_token();
        Some(
            parser.parse_subexpr(Level::Sign as u8).map(|it| Expr::UnaryOp { op, expr: it.into() }),
        )
    }

    fn parse_infix(
        &self,
        parser: &mut Parser,
        left: &Expr,
        level: u8,
    ) -> Option<Result<Expr, ParserError>> {
        use Keyword::{DISTINCT, FROM, IS, NOT};
        if let Some(test) = null_test(&parser.peek_token_ref().token) {
            parser.advance_token();
            return Some(Ok(test(left.clone().into())));
        }
        let join: fn(Box<Expr>, Box<Expr>) -> Expr = if parser.consume_token(&Token::Caret) {
            |left, right| Expr::BinaryOp { left, op: BinaryOperator::PGExp, right }
        } else if parser.parse_keywords(&[IS, DISTINCT, FROM]) {
            Expr::IsDistinctFrom
        } else if parser.parse_keywords(&[IS, NOT, DISTINCT, FROM]) {
            Expr::IsNotDistinctFrom
        } else if level == Level::Comparison as u8 && is_comparison(left) {
            return Some(parser.expected("AND or OR between two comparisons", parser.peek_token()));
        } else {
            return None;
        };
        Some(parser.parse_subexpr(level).map(|right| join(left.clone().into(), right.into())))
    }

    fn supports_numeric_literal_underscores(&self) -> bool {
        true
    }

    fn is_delimited_identifier_start(&self, character: char) -> bool {
        GenericDialect.is_delimited_identifier_start(character)
    }

    fn is_identifier_start(&self, character: char) -> bool {
        GenericDialect.is_identifier_start(character)
    }

    fn is_identifier_part(&self, character: char) -> bool {
        GenericDialect.is_identifier_part(character)
    }

    as_in_the_generic_grammar! {
        allow_extract_custom, allow_extract_single_quotes, support_map_literal_syntax,
        supports_array_join_syntax, supports_array_typedef_with_brackets,
        supports_asc_desc_in_column_definition, supports_bitwise_shift_operators,
        supports_comma_separated_set_assignments, supports_comma_separated_trim,
        supports_comment_on, supports_comment_optimizer_hint, supports_connect_by,
        supports_constraint_keyword_without_name, supports_create_index_with_clause,
        supports_create_view_comment_syntax, supports_cte_without_as,
        supports_data_type_signed_suffix, supports_detach, supports_dictionary_syntax,
        supports_empty_projections, supports_explain_with_utility_options,
        supports_extract_comma_syntax, supports_filter_during_aggregation,
        supports_from_first_select, supports_group_by_expr, supports_group_by_with_modifier,
        supports_install, supports_interpolate, supports_interval_options,
        supports_key_column_option, supports_left_associative_joins_without_parens,
        supports_limit_by, supports_limit_comma, supports_load_extension,
        supports_match_against, supports_match_recognize,
        supports_named_fn_args_with_assignment_operator, supports_nested_comments,
        supports_optimize_table, supports_parens_around_table_factor,
        supports_parenthesized_set_variables, supports_partition_by_after_order_by,
        supports_pipe_operator, supports_prewhere, supports_projection_trailing_commas,
        supports_quote_delimited_string, supports_select_format,
        supports_select_item_multi_column_alias, supports_select_wildcard_except,
        supports_select_wildcard_exclude, supports_select_wildcard_ilike,
        supports_select_wildcard_rename, supports_select_wildcard_replace,
        supports_set_names, supports_settings, supports_start_transaction_modifier,
        supports_string_escape_constant, supports_struct_literal, supports_try_convert,
        supports_unicode_string_literal, supports_update_order_by,
        supports_user_host_grantee, supports_values_as_table_factor,
        supports_window_clause_named_window_reference,
        supports_window_function_null_treatment_arg, supports_with_fill,
        supports_xml_expressions,
    }
}

fn null_test(token: &Token) -> Option<fn(Box<Expr>) -> Expr> {
    match token {
        Token::Word(word) if word.quote_style.is_some() => None,
        Token::Word(word) if word.value.eq_ignore_ascii_case("isnull") => Some(Expr::IsNull),
        Token::Word(word) if word.keyword == Keyword::NOTNULL => Some(Expr::IsNotNull),
        _ => None,
    }
}

/// The plain digits of `1_000` or `0x1F`. Only its length tells the latter from the bytes `x'1F'`.
fn respelled_number(
    TokenWithSpan { token, span }: &TokenWithSpan,
) -> Option<Result<String, ParserError>> {
    match token {
        Token::Number(digits, _) if digits.contains('_') => Some(Ok(digits.replace('_', ""))),
        Token::HexStringLiteral(digits)
            if span.start.column + digits.len() as u64 + 2 == span.end.column =>
        {
            let value = u128::from_str_radix(&digits.replace('_', ""), 16);
            let refusal = |_| {
                ParserError::ParserError(format!("0x{digits} is not a number of up to 32 digits"))
            };
            Some(value.map(|it| it.to_string()).map_err(refusal))
        }
        _ => None,
    }
}

fn is_comparison(expression: &Expr) -> bool {
    use BinaryOperator::{Eq, Gt, GtEq, Lt, LtEq, NotEq};
    matches!(expression, Expr::BinaryOp { op: Eq | NotEq | Lt | LtEq | Gt | GtEq, .. })
}
