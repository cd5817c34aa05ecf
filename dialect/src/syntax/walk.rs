//! Walks a syntax tree with one copy of the walk.
//!
//! sqlparser's own is generic over the visitor, and so compiles to half a megabyte for each. These give it
//! one type of visitor, which calls the real one through a pointer.

use std::ops::ControlFlow;

use datafusion::sql::sqlparser::ast::{
    Expr, ObjectName, Query, Select, Statement, TableFactor, ValueWithSpan, Visit, VisitMut,
    Visitor, VisitorMut,
};

/// Hides the type of a visitor's `Break`, and keeps its value.
struct Kept<'a, V, B>(&'a mut V, ControlFlow<B>);

struct Erased<'a, V: ?Sized>(&'a mut V);

macro_rules! forward {
    ($visitor:ident, $($mutable:tt)?) => {
        forward!($visitor, [$($mutable)?],
            pre_visit_query post_visit_query Query,
            pre_visit_select post_visit_select Select,
            pre_visit_relation post_visit_relation ObjectName,
            pre_visit_table_factor post_visit_table_factor TableFactor,
            pre_visit_expr post_visit_expr Expr,
            pre_visit_statement post_visit_statement Statement,
            pre_visit_value post_visit_value ValueWithSpan);
    };
    ($visitor:ident, $mutable:tt, $($pre:ident $post:ident $node:ty),*) => {
        impl<V: $visitor> $visitor for Kept<'_, V, V::Break> {
            type Break = ();
            $(forward!(@kept $pre $mutable $node); forward!(@kept $post $mutable $node);)*
        }

        impl $visitor for Erased<'_, dyn $visitor<Break = ()> + '_> {
            type Break = ();
            $(forward!(@erased $pre $mutable $node); forward!(@erased $post $mutable $node);)*
        }
    };
    (@kept $hook:ident [$($mutable:tt)?] $node:ty) => {
        fn $hook(&mut self, node: &$($mutable)? $node) -> ControlFlow<()> {
            self.0.$hook(node).map_break(|value| self.1 = ControlFlow::Break(value))
        }
    };
    (@erased $hook:ident [$($mutable:tt)?] $node:ty) => {
        fn $hook(&mut self, node: &$($mutable)? $node) -> ControlFlow<()> {
            self.0.$hook(node)
        }
    };
}

forward!(Visitor,);
forward!(VisitorMut, mut);

pub fn walk<V: Visitor>(syntax: &impl Visit, visitor: &mut V) -> ControlFlow<V::Break> {
    let mut kept = Kept(visitor, ControlFlow::Continue(()));
    let _ = syntax.visit(&mut Erased::<dyn Visitor<Break = ()>>(&mut kept));
    kept.1
}

pub fn walk_mut<V: VisitorMut>(
    syntax: &mut impl VisitMut,
    visitor: &mut V,
) -> ControlFlow<V::Break> {
    let mut kept = Kept(visitor, ControlFlow::Continue(()));
    let _ = syntax.visit(&mut Erased::<dyn VisitorMut<Break = ()>>(&mut kept));
    kept.1
}

struct Expressions<F>(F);

impl<B, F: FnMut(&Expr) -> ControlFlow<B>> Visitor for Expressions<F> {
    type Break = B;

    fn pre_visit_expr(&mut self, expression: &Expr) -> ControlFlow<B> {
        self.0(expression)
    }
}

impl<B, F: FnMut(&mut Expr) -> ControlFlow<B>> VisitorMut for Expressions<F> {
    type Break = B;

    fn post_visit_expr(&mut self, expression: &mut Expr) -> ControlFlow<B> {
        self.0(expression)
    }
}

/// Each before its parts.
pub(super) fn visit_expressions<B>(
    syntax: &impl Visit,
    each: impl FnMut(&Expr) -> ControlFlow<B>,
) -> ControlFlow<B> {
    walk(syntax, &mut Expressions(each))
}

/// Each after its parts.
pub(super) fn visit_expressions_mut<B>(
    syntax: &mut impl VisitMut,
    each: impl FnMut(&mut Expr) -> ControlFlow<B>,
) -> ControlFlow<B> {
    walk_mut(syntax, &mut Expressions(each))
}

pub(super) fn visit_relations<B>(
    syntax: &impl Visit,
    each: impl FnMut(&ObjectName) -> ControlFlow<B>,
) -> ControlFlow<B> {
    struct Relations<F>(F);
    impl<B, F: FnMut(&ObjectName) -> ControlFlow<B>> Visitor for Relations<F> {
        type Break = B;

        fn pre_visit_relation(&mut self, name: &ObjectName) -> ControlFlow<B> {
            self.0(name)
        }
    }
    walk(syntax, &mut Relations(each))
}
