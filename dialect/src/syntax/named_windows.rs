//! Writes out each window that is named in a WINDOW clause, wherever it is used.
//!
//! DataFusion ignores the name in `OVER (w ORDER BY n)`, knows names only in the select list, and
//! lets a subquery's window be taken for the outer query's of the same name.

use std::collections::HashMap;
use std::ops::ControlFlow;

use datafusion::common::{DataFusionError, Result, plan_datafusion_err, plan_err};
use datafusion::sql::sqlparser::ast::{
    Expr, Ident, NamedWindowDefinition, NamedWindowExpr, Query, Select, SetExpr, Statement,
    VisitorMut, WindowSpec, WindowType,
};

use super::walk::walk_mut;
use super::{Flow, finished, flow, identifier};

pub(super) fn write_out(statement: &mut Statement) -> Result<()> {
    finished(walk_mut(statement, &mut Scopes(Vec::new())))
}

#[derive(Default)]
struct Windows(HashMap<String, WindowSpec>);

impl Windows {
    /// A definition can build on those before it.
    fn of(select: &Select) -> Result<Self> {
        let mut windows = Self::default();
        for NamedWindowDefinition(name, definition) in &select.named_window {
            let window = match definition {
                NamedWindowExpr::NamedWindow(base) => windows.named(base)?,
                NamedWindowExpr::WindowSpec(window) => windows.complete(window.clone())?,
            };
            if windows.0.insert(identifier(name.clone()), window).is_some() {
                return plan_err!("the window {} is defined twice", identifier(name.clone()));
            }
        }
        Ok(windows)
    }

    fn named(&self, name: &Ident) -> Result<WindowSpec> {
        let window = self.0.get(&identifier(name.clone())).cloned();
        window.ok_or_else(|| plan_datafusion_err!("the window {name} is not defined"))
    }

    fn complete(&self, window: WindowSpec) -> Result<WindowSpec> {
        let Some(name) = &window.window_name else { return Ok(window) };
        let base = self.named(name)?;
        let (has_order, has_frame) = (!window.order_by.is_empty(), window.window_frame.is_some());
        let changes = [
            (!window.partition_by.is_empty(), "PARTITION BY"),
            (has_order && !base.order_by.is_empty(), "ORDER BY"),
            ((has_order || has_frame) && base.window_frame.is_some(), "frame"),
        ];
        if let Some((_, part)) = changes.iter().find(|(is_changed, _)| *is_changed) {
            return plan_err!("a window that builds on {name} cannot change its {part}");
        }
        Ok(WindowSpec {
            window_name: None,
            partition_by: base.partition_by,
            order_by: if has_order { window.order_by } else { base.order_by },
            window_frame: window.window_frame.or(base.window_frame),
        })
    }
}

/// The windows of each query and SELECT that is being visited.
struct Scopes(Vec<Windows>);

impl Scopes {
    fn leave(&mut self) -> Flow {
        self.0.pop();
        ControlFlow::Continue(())
    }
}

impl VisitorMut for Scopes {
    type Break = DataFusionError;

    /// A query's ORDER BY can use the windows of its SELECT.
    fn pre_visit_query(&mut self, query: &mut Query) -> Flow {
        self.0.push(match &*query.body {
            SetExpr::Select(select) => flow(Windows::of(select))?,
            _ => Windows::default(),
        });
        ControlFlow::Continue(())
    }

    fn post_visit_query(&mut self, _: &mut Query) -> Flow {
        self.leave()
    }

    fn pre_visit_select(&mut self, select: &mut Select) -> Flow {
        self.0.push(flow(Windows::of(select))?);
        select.named_window.clear();
        ControlFlow::Continue(())
    }

    fn post_visit_select(&mut self, _: &mut Select) -> Flow {
        self.leave()
    }

    fn pre_visit_expr(&mut self, expression: &mut Expr) -> Flow {
        let (Expr::Function(call), Some(windows)) = (expression, self.0.last()) else {
            return ControlFlow::Continue(());
        };
        let window = match call.over.take() {
            Some(WindowType::NamedWindow(name)) => windows.named(&name),
            Some(WindowType::WindowSpec(window)) => windows.complete(window),
            None => return ControlFlow::Continue(()),
        };
        call.over = Some(WindowType::WindowSpec(flow(window)?));
        ControlFlow::Continue(())
    }
}
