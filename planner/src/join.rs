//! Joins on the host.

use std::sync::Arc;

use datafusion::common::{JoinConstraint, JoinType, Result};
use datafusion::logical_expr::{Join, LogicalPlan};
use veilql_cryptoboxes::Reveals;

use crate::constant::Constants;
use crate::expression::{Translator, keeps_null};
use crate::place::Placer;
use crate::subtree::{Subtree, Token, Work};

impl Placer<'_> {
    /// The whole condition must be the host's: joining on part of it could multiply the rows beyond
    /// measure.
    pub(crate) fn join(
        &mut self,
        join: &Join,
        left: &Subtree,
        right: &Subtree,
    ) -> Result<Option<Subtree>> {
        // Keys have no constants to encrypt.
        let (mut left_constants, mut right_constants) = (Constants::new(), Constants::new());
        let left_side = Translator {
            schema: join.left.schema(),
            columns: &left.columns,
            constants: &mut left_constants,
            clear_constants: self.filters,
        };
        let right_side = Translator {
            schema: join.right.schema(),
            columns: &right.columns,
            constants: &mut right_constants,
            clear_constants: self.filters,
        };
        let keys = join
            .on
            .iter()
            .map(|(a, b)| Translator::pair((&left_side, a), (&right_side, b), Reveals::Equality));
        let Some(on) = keys.collect::<Option<Vec<_>>>() else { return Ok(None) };

        let (filter, rest) = match &join.filter {
            Some(filter) => {
                let schema = join.left.schema().join(join.right.schema())?;
                self.split(filter, &schema, &[&left.columns[..], &right.columns].concat())
            }
            None => (None, None),
        };
        if on.is_empty() && filter.is_none() || rest.is_some() {
            return Ok(None);
        }

        let (kept, padded) = (|side: &Subtree| Some(side.clone()), padded_with_nulls);
        let sides = match join.join_type {
            JoinType::Inner => vec![kept(left), kept(right)],
            JoinType::Left => vec![kept(left), padded(right)],
            JoinType::Right => vec![padded(left), kept(right)],
            JoinType::Full => vec![padded(left), padded(right)],
            JoinType::LeftSemi | JoinType::LeftAnti => vec![kept(left)],
            JoinType::RightSemi | JoinType::RightAnti => vec![kept(right)],
            JoinType::LeftMark | JoinType::RightMark => return Ok(None),
        };
        let Some(sides) = sides.into_iter().collect::<Option<Vec<_>>>() else { return Ok(None) };

        let own = if filter.is_none() && sides.len() == 2 { Work::Pairs } else { Work::Narrows };
        let work = own.max(left.work).max(right.work);
        let plan = LogicalPlan::Join(Join::try_new(
            Arc::new(left.plan.clone()),
            Arc::new(right.plan.clone()),
            on,
            filter,
            join.join_type,
            JoinConstraint::On,
            join.null_equality,
            join.null_aware,
        )?);
        let mut joined =
            Subtree { plan, columns: Vec::new(), slots: Vec::new(), work, table_rows: 0 };
        for side in sides {
            joined.columns.extend(side.columns);
            joined.slots.extend(side.slots);
            joined.table_rows += side.table_rows;
        }
        Ok(Some(joined))
    }
}

/// The side of an outer join that gets NULLs. `None` if a deferred value, such as a constant,
/// would not turn NULL with it.
fn padded_with_nulls(side: &Subtree) -> Option<Subtree> {
    let mut side = side.clone();
    for column in &mut side.columns {
        if !keeps_null(&column.value) {
            return None;
        }
        column.token.take_if(|token| matches!(token, Token::Clear(value) | Token::Predicate(value) if !keeps_null(value)));
    }
    for slot in &mut side.slots {
        slot.field.set_nullable(true);
    }
    Some(side)
}
