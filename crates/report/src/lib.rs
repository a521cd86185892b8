//! The HTML reports of simnuts
