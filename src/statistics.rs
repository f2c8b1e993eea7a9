//! Arithmetic on series of numbers.

/// The furthest that the values ever are below an earlier one.
pub fn largest_drop(sizes: &[f64]) -> f64 {
    let fall = |(peak, drop): (f64, f64), size: &f64| (peak.max(*size), drop.max(peak - size));
    sizes.iter().fold((f64::NEG_INFINITY, 0.0), fall).1
}

/// The value at `x`, on the line between its neighbours. There are at least two points.
pub fn interpolate(xs: &[f64], ys: &[f64], x: f64) -> f64 {
    let next = xs.partition_point(|known| *known < x).clamp(1, xs.len() - 1);
    ys[next - 1] + (ys[next] - ys[next - 1]) * (x - xs[next - 1]) / (xs[next] - xs[next - 1])
}

/// By least squares, which is linear: the slopes of the parts add up to that of the whole.
pub fn slope(xs: &[f64], ys: &[f64]) -> f64 {
    let mean = xs.iter().sum::<f64>() / xs.len() as f64;
    let spread: f64 = xs.iter().map(|x| (x - mean).powi(2)).sum();
    if spread > 0.0 { xs.iter().zip(ys).map(|(x, y)| (x - mean) * (y - ys[0])).sum::<f64>() / spread } else { 0.0 }
}

/// By Theil and Sen's method, which one odd point does not move.
pub fn median_slope(xs: &[f64], ys: &[f64]) -> f64 {
    let pairs = (0..xs.len()).flat_map(|later| (0..later).map(move |earlier| (earlier, later)));
    median(pairs.map(|(i, j)| (ys[j] - ys[i]) / (xs[j] - xs[i])).filter(|slope| slope.is_finite()).collect())
}

pub fn median(mut values: Vec<f64>) -> f64 {
    values.sort_by(f64::total_cmp);
    values.get(values.len() / 2).map_or(0.0, |upper| (upper + values[(values.len() - 1) / 2]) / 2.0)
}
