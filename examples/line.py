import numpy as np


def from_prior(n: int, prior_sd: float, rng: np.random.Generator) -> tuple[dict, dict]:
    alpha, beta = rng.normal(0, prior_sd, 2)
    sigma = rng.lognormal(0, 0.5)
    x = rng.normal(size=n)
    y = rng.normal(alpha + beta * x, sigma)
    return {"x": x, "y": y}, {"alpha": alpha, "beta": beta, "sigma": sigma}
