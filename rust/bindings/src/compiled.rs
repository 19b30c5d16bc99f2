//! A C function as an objective: `double f(const T *x, size_t n, void *data)`.

use std::ffi::c_void;
use std::time::Instant;

use popem_core::evaluation::{Grain, Objective, Outputs, score_in_blocks};
use popem_core::{Cpu, Result, Score};

use crate::arrays::{Convert, Dtype, Layout, Number};

pub struct Compiled {
    pub address: usize,
    pub data: usize,
    pub layout: Layout,
    /// Whether the user allowed calls from several threads.
    pub is_threaded: bool,
    /// As last measured, to judge whether threads pay.
    pub nanos_a_row: usize,
}

impl Compiled {
    #[allow(unsafe_code)]
    fn score<G: Convert, T: Number>(&self, rows: &[G], scores: &mut [Score]) {
        type Signature<T> = unsafe extern "C" fn(*const T, usize, *mut c_void) -> f64;
        let variables = self.layout.variables;
        // A copy, so that the function cannot change the run; a few rows, so that it stays cached.
        let (count, width) = ((2048 / variables).max(1), variables.div_ceil(G::VARIABLES));
        let mut points = vec![T::from(0); count.min(scores.len()) * variables];
        for (rows, scores) in rows.chunks(count * width).zip(scores.chunks_mut(count)) {
            G::write(rows, variables, &mut points);
            for (score, point) in scores.iter_mut().zip(points.chunks_exact_mut(variables)) {
                // SAFETY: `popem.Compiled` checks what can be seen of the signature and keeps the
                // function and its data alive; the rest is the user's promise.
                *score = Score::new(unsafe {
                    let function = std::mem::transmute::<usize, Signature<T>>(self.address);
                    function(point.as_mut_ptr(), variables, self.data as *mut c_void)
                });
            }
        }
    }
}

impl<G: Convert> Objective<G> for Compiled {
    fn grain(&self) -> Grain {
        Grain::Block
    }

    fn evaluate(&mut self, rows: &[G], outputs: &mut Outputs, cpu: &Cpu) -> Result<()> {
        let (started, count) = (self.is_threaded.then(Instant::now), outputs.scores.len());
        score_in_blocks(rows, outputs, self.nanos_a_row, cpu, |rows, scores| {
            match self.layout.dtype {
                Dtype::Bool | Dtype::Uint8 => self.score::<G, u8>(rows, scores),
                Dtype::Int64 => self.score::<G, i64>(rows, scores),
                Dtype::Float64 => self.score::<G, f64>(rows, scores),
            }
        })?;
        if let Some(started) = started {
            self.nanos_a_row = started.elapsed().as_nanos() as usize / count.max(1);
        }
        Ok(())
    }
}
