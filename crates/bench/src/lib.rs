//! The sampler benchmark of simnuts
