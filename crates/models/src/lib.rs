//! The log-densities and data generators of simnuts
