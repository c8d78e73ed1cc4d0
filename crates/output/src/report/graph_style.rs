//! `-g`: how call graphs are shown.

use std::str::FromStr;

use probeline_analysis::profile::FrameDetail;

/// perf's `SHAPE,THRESHOLD,LIMIT,ORDER,LABEL,VALUE`, any of which may be left out.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct GraphStyle {
    /// The layout.
    pub shape: Shape,
    /// Paths below this percentage are left out.
    pub threshold: Option<f64>,
    /// The most branches or paths to show at one place.
    pub limit: Option<usize>,
    /// Which end of the stacks comes first.
    pub order: Option<Order>,
    /// What tells the nodes of a graph apart.
    pub(super) label: FrameDetail,
    pub(super) value: BranchValue,
}

/// The layout of a call graph.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Shape {
    /// A tree, with percentages of the whole.
    #[default]
    Graph,
    /// A tree, with percentages of each branch's parent.
    Fractal,
    /// Each whole path, one function to a line.
    Flat,
    /// Each whole path on one line.
    Folded,
    /// No call graphs.
    None,
}

/// Which end of a stack comes first.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Order {
    /// The outermost, so that a graph shows what a function calls.
    Caller,
    /// The innermost, so that it shows who calls the function.
    Callee,
}

/// What a branch of a graph is labelled with.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) enum BranchValue {
    #[default]
    Percent,
    Period,
    Count,
}

impl FromStr for GraphStyle {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let mut style = Self::default();
        for word in text.split(',').filter(|word| !word.is_empty()) {
            match word {
                "graph" => style.shape = Shape::Graph,
                "fractal" => style.shape = Shape::Fractal,
                "flat" => style.shape = Shape::Flat,
                "folded" => style.shape = Shape::Folded,
                "none" => style.shape = Shape::None,
                "caller" => style.order = Some(Order::Caller),
                "callee" => style.order = Some(Order::Callee),
                "function" => style.label = FrameDetail::Function,
                "address" => style.label = FrameDetail::Address,
                "srcline" => style.label = FrameDetail::Line,
                "percent" => style.value = BranchValue::Percent,
                "period" => style.value = BranchValue::Period,
                "count" => style.value = BranchValue::Count,
                _ => match (style.threshold, word.parse::<f64>(), word.parse::<usize>()) {
                    (None, Ok(percent @ 0.0..=100.0), _) => style.threshold = Some(percent),
                    (Some(_), _, Ok(0)) => style.limit = None,
                    (Some(_), _, Ok(limit)) => style.limit = Some(limit),
                    _ => {
                        return Err(format!(
                            "{word:?} is none of: graph, fractal, flat, folded, none; a percentage, \
                             then a count; caller, callee; function, address, srcline; percent, \
                             period, count"
                        ));
                    }
                },
            }
        }
        Ok(style)
    }
}
