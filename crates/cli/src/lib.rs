//! The command line of simnuts
