//! Places boxes in layers, so that few lines cross. rust-sugiyama orders and aligns each layer.
//!
//! It does not say where a line runs that skips layers. So such a line is given a vertex of its own in each of them.

use rust_sugiyama::configure::{Config, RankingType};

const GAP_ACROSS: f64 = 14.0;
const GAP_BETWEEN_LAYERS: f64 = 40.0;
const MARGIN: f64 = 16.0;
/// About what a page shows at once. The direction is chosen to fill it best.
const VIEWPORT: (f64, f64) = (860.0, 480.0);
/// Past this many vertices and lines, the library takes longer than a page may. Lines then go straight.
const MAX_PARTS: usize = 1200;
/// Swapping neighbours saves a few more crossings, at a cost that grows with the square.
const MAX_TRANSPOSED: usize = 80;

/// A point or a size, as its horizontal and its vertical part.
type Point = (f64, f64);

/// Where everything is.
pub struct Placement {
    pub size: Point,
    pub is_horizontal: bool,
    /// The top left corner of each box.
    pub corners: Vec<Point>,
    /// Each line as the box that it leads to, and its points. It runs straight within a layer, and bends between layers.
    pub routes: Vec<(usize, Vec<Point>)>,
}

/// Each box may need only earlier ones.
pub fn place(needs: &[Vec<usize>], (width, height): Point) -> Placement {
    let mut layers: Vec<usize> = Vec::new();
    for needs in needs {
        layers.push(needs.iter().map(|need| layers[*need] + 1).max().unwrap_or_default());
    }
    let depth = layers.iter().max().map_or(0, |last| last + 1);
    let breadth = (0..depth).map(|layer| layers.iter().filter(|own| **own == layer).count()).max().unwrap_or(1) as f64;
    let fit = |wide: f64, high: f64| (VIEWPORT.0 / wide).min(VIEWPORT.1 / high).min(1.0);
    let [columns, rows] = [width, height].map(|length| depth as f64 * (length + GAP_BETWEEN_LAYERS));
    let is_horizontal =
        fit(columns, breadth * (height + GAP_ACROSS)) >= 0.8 * fit(breadth * (width + GAP_ACROSS), rows);
    let (along, across) = if is_horizontal { (width, height) } else { (height, width) };

    let lines =
        Vec::from_iter(needs.iter().enumerate().flat_map(|(to, needs)| needs.iter().map(move |from| (*from, to))));
    let parts = needs.len() + lines.iter().map(|(from, to)| 2 * (layers[*to] - layers[*from]) - 1).sum::<usize>();
    let is_small = parts <= MAX_PARTS;
    let paths = Vec::from_iter(lines.into_iter().map(|(from, to)| {
        let first_bend = layers.len();
        layers.extend((layers[from] + 1..layers[to]).filter(|_| is_small));
        Vec::from_iter([from].into_iter().chain(first_bend..layers.len()).chain([to]))
    }));
    let sizes = Vec::from_iter((0..layers.len()).map(|at| if at < needs.len() { across } else { 0.0 }));
    let mut middles = if is_small { align(&sizes, &paths) } else { vec![0.0; sizes.len()] };
    let extent = separate(&mut middles, &sizes, &layers);

    let point = |along: f64, across: f64| {
        let (along, across) = ((along + MARGIN).round(), (across + MARGIN).round());
        if is_horizontal { (along, across) } else { (across, along) }
    };
    let start = |at: usize| layers[at] as f64 * (along + GAP_BETWEEN_LAYERS);
    let route = |path: Vec<usize>| {
        let points =
            Vec::from_iter(path.iter().flat_map(|at| [0.0, along].map(|by| point(start(*at) + by, middles[*at]))));
        (path[path.len() - 1], points[1..points.len() - 1].to_vec())
    };
    Placement {
        size: point(depth as f64 * (along + GAP_BETWEEN_LAYERS) - GAP_BETWEEN_LAYERS + MARGIN, extent + MARGIN),
        is_horizontal,
        corners: (0..needs.len()).map(|at| point(start(at), middles[at] - across / 2.0)).collect(),
        routes: paths.into_iter().map(route).collect(),
    }
}

/// The middle of each vertex within its layer. Parts of the graph that no line joins are put side by side.
fn align(sizes: &[f64], paths: &[Vec<usize>]) -> Vec<f64> {
    let vertices = Vec::from_iter(sizes.iter().zip(0..).map(|(size, at)| (at, (*size, 1.0))));
    let edges =
        Vec::from_iter(paths.iter().flat_map(|path| path.windows(2)).map(|pair| (pair[0] as u32, pair[1] as u32)));
    let transpose = vertices.len() <= MAX_TRANSPOSED;
    let config = Config { vertex_spacing: GAP_ACROSS, ranking_type: RankingType::Up, transpose, ..Config::default() };
    let mut parts = rust_sugiyama::from_vertices_and_edges(&vertices, &edges, &config);
    parts.sort_by_key(|(placed, ..)| placed.iter().map(|(at, _)| *at).min());

    let (mut middles, mut end) = (vec![0.0; sizes.len()], 0.0);
    for (mut placed, ..) in parts {
        placed.sort_by_key(|(at, _)| *at);
        // A mirror image has the same crossings, so take the one that is closer to the order of the spec.
        let trend: f64 = placed
            .windows(2)
            .filter(|pair| pair[0].1.1 == pair[1].1.1)
            .map(|pair| (pair[1].1.0 - pair[0].1.0).signum())
            .sum();
        let sign = if trend < 0.0 { -1.0 } else { 1.0 };
        let start = placed.iter().map(|(at, (x, _))| sign * x - sizes[*at] / 2.0).fold(f64::MAX, f64::min);
        placed.iter().for_each(|(at, (x, _))| middles[*at] = end + sign * x - start);
        end = placed.iter().map(|(at, _)| middles[*at] + sizes[*at] / 2.0).fold(0.0, f64::max) + GAP_ACROSS;
    }
    middles
}

/// Pushes apart whatever overlaps within a layer, and returns how far the widest layer reaches.
fn separate(middles: &mut [f64], sizes: &[f64], layers: &[usize]) -> f64 {
    let mut order = Vec::from_iter(0..middles.len());
    order.sort_by(|a, b| middles[*a].total_cmp(&middles[*b]));
    let mut free_from = vec![0.0; layers.len()];
    for at in order {
        middles[at] = middles[at].max(free_from[layers[at]] + sizes[at] / 2.0);
        free_from[layers[at]] = middles[at] + sizes[at] / 2.0 + GAP_ACROSS;
    }
    free_from.into_iter().fold(GAP_ACROSS, f64::max) - GAP_ACROSS
}
