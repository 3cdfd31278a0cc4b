//! Kernels, their matrices and their expansions.

use numpy::{Element, IntoPyArray, PyArray1, PyArray2, PyArrayMethods, PyReadonlyArray1, PyReadonlyArray2};
use pyo3::prelude::*;

use super::arrays::{SamplesArgument, empty_matrix};
use super::jobs;
use crate::kernel::{self, Leaf, Locality, Map, Rule, Segment};
use crate::matrix::Samples;
use crate::simd::Real;

/// A kernel function. Its parameters are checked in Python.
#[pyclass(frozen, module = "kernelrs._core")]
pub struct Kernel(pub kernel::Kernel);

#[pymethods]
impl Kernel {
    #[staticmethod]
    fn linear() -> Self {
        Self(Leaf::Linear.into())
    }

    #[staticmethod]
    fn polynomial(gamma: f64, coef0: f64, degree: f64) -> Self {
        Self(Leaf::Polynomial { gamma, coef0, degree }.into())
    }

    #[staticmethod]
    fn sigmoid(gamma: f64, coef0: f64) -> Self {
        Self(Leaf::Sigmoid { gamma, coef0 }.into())
    }

    #[staticmethod]
    fn cosine() -> Self {
        Self(Leaf::Cosine.into())
    }

    #[staticmethod]
    fn tanimoto() -> Self {
        Self(Leaf::Tanimoto.into())
    }

    #[staticmethod]
    #[pyo3(signature = (gamma, weights=None))]
    fn rbf(gamma: f64, weights: Option<Vec<f64>>) -> Self {
        Self(Leaf::Rbf { gamma, weights }.into())
    }

    #[staticmethod]
    fn kmod(gamma: f64, sigma: f64) -> Self {
        Self(Leaf::Kmod { gamma, sigma }.into())
    }

    #[staticmethod]
    fn laplacian(gamma: f64) -> Self {
        Self(Leaf::Laplacian { gamma }.into())
    }

    #[staticmethod]
    fn chi2(gamma: f64) -> Self {
        Self(Leaf::Chi2 { gamma }.into())
    }

    #[staticmethod]
    fn additive_chi2() -> Self {
        Self(Leaf::AdditiveChi2.into())
    }

    #[staticmethod]
    fn locality(shape: [usize; 3], radius: usize, inner: u32, outer: u32, gamma: f64) -> Self {
        let [height, width, channels] = shape;
        Self(Leaf::Local(Locality { height, width, channels, radius, inner, outer, gamma }).into())
    }

    /// This kernel on `matrix @ x`.
    fn on_projections(&self, matrix: PyReadonlyArray2<f64>) -> PyResult<Self> {
        self.after(&matrix, Rule::Project)
    }

    /// This kernel on the one feature `sum(heights * exp(-rates * |x - centres|^2))`.
    fn on_bumps(&self, centres: PyReadonlyArray2<f64>, heights: Vec<f64>, rates: Vec<f64>) -> PyResult<Self> {
        self.after(&centres, Rule::Bumps { heights, rates })
    }

    /// This kernel on the mean of the rows of `values`, with weights `masses * |x - points|^-power`.
    fn on_interpolation(
        &self,
        points: PyReadonlyArray2<f64>,
        masses: Vec<f64>,
        values: PyReadonlyArray2<f64>,
        power: f64,
    ) -> PyResult<Self> {
        self.after(&points, Rule::interpolate(power, masses, values.as_array())?)
    }

    fn plus(&self, other: &Self) -> Self {
        Self(self.0.plus(&other.0))
    }

    fn times(&self, other: &Self) -> Self {
        Self(self.0.times(&other.0))
    }

    fn scaled(&self, factor: f64) -> Self {
        Self(self.0.scaled(factor))
    }

    /// K(x, y), or K(x, x) if `y` is None, in float32 if `single` and otherwise in float64.
    #[pyo3(signature = (x, y, *, single, threads))]
    fn matrix<'py>(
        &self,
        py: Python<'py>,
        x: SamplesArgument,
        y: Option<SamplesArgument>,
        single: bool,
        threads: usize,
    ) -> PyResult<Bound<'py, PyAny>> {
        let (x, y) = (x.view()?, y.as_ref().map(SamplesArgument::view).transpose()?);
        if single {
            self.matrix_of::<f32>(py, x, y, threads)
        } else {
            self.matrix_of::<f64>(py, x, y, threads)
        }
    }

    #[pyo3(signature = (x, *, threads))]
    fn diagonal<'py>(
        &self,
        py: Python<'py>,
        x: SamplesArgument,
        threads: usize,
    ) -> PyResult<Bound<'py, PyArray1<f64>>> {
        let x = x.view()?;
        let diagonal = jobs::run(py, threads, 16 * x.n_stored(), None, |job| {
            self.0.check(job, x, "X")?;
            self.0.diagonal(job, x)
        })?;
        Ok(diagonal.into_pyarray(py))
    }
}

impl Kernel {
    fn after(&self, anchors: &PyReadonlyArray2<f64>, rule: Rule) -> PyResult<Self> {
        Ok(Self(self.0.after(Map::new(anchors.as_array().as_standard_layout().view(), rule)?)?))
    }

    fn matrix_of<'py, T: Real + Element>(
        &self,
        py: Python<'py>,
        x: Samples,
        y: Option<Samples>,
        threads: usize,
    ) -> PyResult<Bound<'py, PyAny>> {
        let columns = y.unwrap_or(x);
        let matrix = empty_matrix::<T>(py, x.n_rows(), columns.n_rows())?;
        let work =
            (x.n_rows() + 32).saturating_mul(columns.n_stored() + 32 * columns.n_rows()) + 32 * x.n_stored();
        let mut borrowed = matrix.readwrite();
        let out = borrowed.as_array_mut();
        jobs::run(py, threads, work, None, |job| kernel::matrix(job, &self.0, x, y, out))?;
        Ok(matrix.into_any())
    }
}

/// `K(x, support) @ weights` in float64, computed in blocks.
#[pyclass(frozen, module = "kernelrs._core")]
struct Expansion(kernel::Expansion);

#[pymethods]
impl Expansion {
    #[new]
    #[pyo3(signature = (kernel, support, weights, *, threads))]
    fn new(
        py: Python,
        kernel: &Kernel,
        support: SamplesArgument,
        weights: PyReadonlyArray2<f64>,
        threads: usize,
    ) -> PyResult<Self> {
        let (support, weights) = (support.view()?, weights.as_array());
        let n_outputs = weights.ncols();
        let segment = Segment::whole(weights);
        jobs::run(py, threads, 16 * support.n_stored(), None, |job| {
            kernel::Expansion::new(job, kernel.0.clone(), support, vec![segment], n_outputs).map(Self)
        })
    }

    #[pyo3(signature = (x, *, threads))]
    fn apply<'py>(
        &self,
        py: Python<'py>,
        x: SamplesArgument,
        threads: usize,
    ) -> PyResult<Bound<'py, PyArray2<f64>>> {
        let x = x.view()?;
        let values = empty_matrix(py, x.n_rows(), self.0.n_outputs())?;
        let mut borrowed = values.readwrite();
        let out = borrowed.as_slice_mut()?;
        jobs::run(py, threads, self.0.cost().saturating_mul(x.n_rows() + 2), None, |job| {
            self.0.apply(job, x, out)
        })?;
        Ok(values)
    }
}

/// The variance of all entries of `x`, whose rows count as often as their weights say.
#[pyfunction]
#[pyo3(signature = (x, weights, *, threads))]
fn variance(py: Python, x: SamplesArgument, weights: PyReadonlyArray1<f64>, threads: usize) -> PyResult<f64> {
    let (x, weights) = (x.view()?, weights.as_slice()?);
    jobs::run(py, threads, 4 * x.n_stored() + 32 * x.n_rows(), None, |job| {
        let variance = x.variance(job, weights)?;
        if !variance.is_finite() {
            x.check_below(job, "X", f64::INFINITY)?;
        }
        Ok(variance)
    })
}

/// Refuses a matrix unless it is dense, square, finite and symmetric.
#[pyfunction]
fn check_gram_matrix(py: Python, matrix: SamplesArgument) -> PyResult<()> {
    let matrix = matrix.view()?;
    jobs::run(py, 1, 0, None, |job| kernel::check_gram_matrix(job, matrix).map(drop))
}

pub fn register(module: &Bound<PyModule>) -> PyResult<()> {
    module.add_function(wrap_pyfunction!(check_gram_matrix, module)?)?;
    module.add_function(wrap_pyfunction!(variance, module)?)?;
    module.add_class::<Kernel>()?;
    module.add_class::<Expansion>()
}
