//! The estimation methods of simnuts
