data {
  int<lower=0> N;
  vector[N] x;
  vector[N] y;
  real<lower=0> prior_sd;
}
parameters {
  real alpha;
  real beta;
  real<lower=0> sigma;
}
model {
  alpha ~ normal(0, prior_sd);
  beta ~ normal(0, prior_sd);
  sigma ~ lognormal(0, 0.5);
  y ~ normal(alpha + beta * x, sigma);
}
