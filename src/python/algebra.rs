//! The passes of the dense methods.

use numpy::{
    IntoPyArray, PyArray1, PyArrayMethods, PyReadonlyArray1, PyReadonlyArray2, PyReadonlyArray3,
    PyReadwriteArray2,
};
use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;

use super::arrays::{Matrix, SamplesArgument, by_rows, by_rows_mut, empty_matrix};
use super::jobs;
use crate::algebra::{self, Direction, Output, sign};
use crate::ensure;
use crate::runtime::reserved;

/// What a pass spends on one row of one problem, in multiply-adds.
const ROW_COST: usize = 64;

/// Groups of functions `weights[group] @ z + offsets[group]`, for z = x - origin, which is followed by its
/// squares if the weights are twice as wide.
#[pyclass(frozen, module = "kernelrs._core")]
struct Affine(algebra::Affine);

#[pymethods]
impl Affine {
    #[new]
    fn new(
        weights: PyReadonlyArray3<f64>,
        offsets: PyReadonlyArray2<f64>,
        origin: PyReadonlyArray1<f64>,
    ) -> PyResult<Self> {
        let mut copy = reserved(origin.as_array().len())?;
        copy.extend(origin.as_array());
        Ok(Self(algebra::Affine::new(weights.as_array(), offsets.as_array(), copy)?))
    }

    /// Every function of each sample, group after group.
    fn values<'py>(&self, py: Python<'py>, x: SamplesArgument, threads: usize) -> PyResult<Matrix<'py>> {
        self.apply(py, x, Output::Values, threads)
    }

    /// Each group's sum of squares, for each sample.
    fn squared_lengths<'py>(
        &self,
        py: Python<'py>,
        x: SamplesArgument,
        threads: usize,
    ) -> PyResult<Matrix<'py>> {
        self.apply(py, x, Output::SquaredLengths, threads)
    }
}

impl Affine {
    fn apply<'py>(
        &self,
        py: Python<'py>,
        x: SamplesArgument,
        output: Output,
        threads: usize,
    ) -> PyResult<Matrix<'py>> {
        let x = x.view()?;
        let values = empty_matrix(py, x.n_rows(), self.0.n_outputs(output))?;
        let mut borrowed = values.readwrite();
        let (out, work) = (borrowed.as_slice_mut()?, self.0.cost().saturating_mul(x.n_rows()));
        jobs::run(py, threads, work, None, |job| self.0.apply(job, x, output, out))?;
        Ok(values)
    }
}

#[derive(FromPyObject)]
enum Targets<'py> {
    Values(PyReadonlyArray2<'py, f64>),
    /// Labels, and the first of the consecutive classes that are each +1 against -1 for the rest.
    Classes((PyReadonlyArray1<'py, isize>, isize)),
}

/// Z'W [Z, T - target_shift] for features F, targets T, weights W and Z = [F - shift, 1].
#[pyclass(module = "kernelrs._core")]
struct NormalEquations(algebra::Sums, Vec<f64>);

#[pymethods]
impl NormalEquations {
    #[new]
    fn new(shift: Vec<f64>, target_shift: Vec<f64>) -> PyResult<Self> {
        Ok(Self(algebra::Sums::new(shift, target_shift.len())?, target_shift))
    }

    /// Adds a band of rows.
    #[pyo3(signature = (band, targets, weights, *, threads))]
    fn add(
        &mut self,
        py: Python,
        band: PyReadonlyArray2<f64>,
        targets: Targets,
        weights: PyReadonlyArray1<f64>,
        threads: usize,
    ) -> PyResult<()> {
        let (Self(sums, shift), band, weights) = (self, band.as_array(), weights.as_array());
        let (values, labels) = match &targets {
            Targets::Values(values) => (Some(values.as_array()), None),
            Targets::Classes((labels, first)) => (None, Some((labels.as_array(), *first))),
        };
        jobs::run(py, threads, band.len().saturating_mul(sums.shape().1), None, |job| {
            ensure!(
                weights.len() == band.nrows()
                    && values.is_none_or(|values| values.dim() == (band.nrows(), shift.len()))
                    && labels.is_none_or(|(labels, _)| labels.len() == band.nrows()),
                "the targets or the weights do not match the band"
            );
            let mut rows = reserved(weights.len())?;
            rows.extend(weights.iter().copied().enumerate().filter(|&(_, weight)| weight != 0.0));
            sums.add(job, band, &rows, &|row, first, out| {
                let targets = (first..).zip(out).zip(&shift[first..]);
                if let Some(values) = values {
                    targets.for_each(|((target, out), shift)| *out = values[[row, target]] - shift);
                } else if let Some((labels, first_class)) = labels {
                    let own = labels[row].wrapping_sub(first_class) as usize;
                    targets.for_each(|((target, out), shift)| *out = sign(target == own) - shift);
                }
            })
        })
    }

    #[pyo3(signature = (*, threads))]
    fn sums<'py>(&self, py: Python<'py>, threads: usize) -> PyResult<Matrix<'py>> {
        matrix_of(py, &self.0, threads)
    }
}

fn matrix_of<'py>(py: Python<'py>, sums: &algebra::Sums, threads: usize) -> PyResult<Matrix<'py>> {
    let matrix = empty_matrix(py, sums.shape().0, sums.shape().1)?;
    let mut borrowed = matrix.readwrite();
    let out = borrowed.as_slice_mut()?;
    jobs::run(py, threads, 16 * out.len(), None, |job| sums.write(job, out))?;
    Ok(matrix)
}

/// Some problems, each row's outputs in them, and their intercepts.
type Change<'py> = (Vec<usize>, PyReadonlyArray2<'py, f64>, Vec<f64>);

fn direction<'a>((problems, outputs, intercepts): &'a Change, lengths: &'a [f64]) -> PyResult<Direction<'a>> {
    Ok(Direction { problems, outputs: by_rows(outputs)?, intercepts, lengths })
}

/// The margins of all rows, and the normal equations of those inside, for each of `classes` against the rest.
#[pyclass(module = "kernelrs._core")]
struct SquaredHinge {
    hinge: algebra::Hinge,
    threads: usize,
}

#[pymethods]
impl SquaredHinge {
    #[new]
    #[pyo3(signature = (labels, weights, class_costs, classes, n_features, *, threads))]
    fn new(
        py: Python,
        labels: PyReadonlyArray1<isize>,
        weights: PyReadonlyArray1<f64>,
        class_costs: Vec<f64>,
        classes: Vec<u32>,
        n_features: usize,
        threads: usize,
    ) -> PyResult<Self> {
        let rows = (labels.as_slice()?, weights.as_slice()?);
        let hinge = jobs::run(py, threads, ROW_COST * rows.0.len(), None, |job| {
            algebra::Hinge::new(job, rows, &class_costs, classes, n_features)
        })?;
        Ok(Self { hinge, threads })
    }

    /// The rows that have crossed a margin since the last call. Each must then be added once.
    fn crossed<'py>(&mut self, py: Python<'py>, problems: Vec<usize>) -> PyResult<Bound<'py, PyArray1<u32>>> {
        let work = ROW_COST * self.hinge.n_rows() * problems.len();
        let rows = jobs::run(py, self.threads, work, None, |job| self.hinge.crossed(job, &problems))?;
        Ok(rows.into_pyarray(py))
    }

    fn add(
        &mut self,
        py: Python,
        problems: Vec<usize>,
        rows: PyReadonlyArray1<u32>,
        band: PyReadonlyArray2<f64>,
    ) -> PyResult<()> {
        let (rows, band) = (rows.as_slice()?, band.as_array());
        let work = band.len().saturating_mul(band.ncols() * problems.len());
        jobs::run(py, self.threads, work, None, |job| self.hinge.add(job, &problems, rows, band))
    }

    /// Z'W [Z, y] over the rows inside the margin, for Z = [features, 1].
    fn sums<'py>(&self, py: Python<'py>, problem: usize) -> PyResult<Matrix<'py>> {
        let sums =
            self.hinge.sums.get(problem).ok_or_else(|| PyValueError::new_err("there is no such problem"))?;
        matrix_of(py, sums, self.threads)
    }

    /// For each problem, after `lengths` times the change: the loss, and minus the intercept and the slope
    /// of its derivative, which is piecewise linear in the length.
    fn probe(&self, py: Python, change: Change, lengths: Vec<f64>) -> PyResult<Vec<[f64; 3]>> {
        let direction = direction(&change, &lengths)?;
        let work = ROW_COST * direction.outputs.len();
        jobs::run(py, self.threads, work, None, |job| self.hinge.probe(job, &direction))
    }

    fn advance(&mut self, py: Python, change: Change, lengths: Vec<f64>) -> PyResult<()> {
        let direction = direction(&change, &lengths)?;
        let work = ROW_COST * direction.outputs.len();
        jobs::run(py, self.threads, work, None, |job| self.hinge.advance(job, &direction))
    }
}

/// Overwrites each row of scores with their softmax, or with its logarithm.
#[pyfunction]
fn normalise(
    py: Python,
    mut scores: PyReadwriteArray2<f64>,
    as_logarithms: bool,
    threads: usize,
) -> PyResult<()> {
    let (width, scores) = (scores.as_array().ncols().max(1), by_rows_mut(&mut scores)?);
    jobs::run(py, threads, ROW_COST * scores.len(), None, |job| {
        algebra::normalise(job, scores, width, as_logarithms)
    })
}

pub fn register(module: &Bound<PyModule>) -> PyResult<()> {
    module.add_function(wrap_pyfunction!(normalise, module)?)?;
    module.add_class::<Affine>()?;
    module.add_class::<NormalEquations>()?;
    module.add_class::<SquaredHinge>()
}
