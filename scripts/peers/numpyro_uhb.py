"""The joint form of U-HB in NumPyro, with hand-tuned coordinates.

usage: numpyro_uhb.py DATA.csv OUT.csv WARMUP DRAWS paper|default ACCEPTANCE

The data have one covariate, x, and the same flows for everyone. Four chains run one after
another. It writes their draws, and prints the CPU seconds with warm-up and without compiling.
"""

import sys
import time
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
from jax.flatten_util import ravel_pytree
from numpyro.infer.hmc import hmc

jax.config.update("jax_enable_x64", True)
REFERENCE_FLOW, CA_SCALE = 50.0, 0.4

rows = pd.read_csv(sys.argv[1]).assign(y=lambda rows: np.log(rows.feno))
cells = rows.groupby(["flow", "id"]).y
MEAN, WEIGHT = cells.mean().unstack().to_numpy(), np.sqrt(cells.size().unstack().to_numpy())
NEG_INV_FLOW = -1 / np.sort(rows.flow.unique())[:, None]
WITHIN = float(((rows.y - cells.transform("mean")) ** 2).sum())
slowest = rows.sort_values("flow").groupby("id").first()
N, x = len(slowest), slowest.x.to_numpy()
xs = (x - x.mean()) / x.std(ddof=1)
UNSCALE = np.array([[1, -x.mean() / x.std(ddof=1)], [0, 1 / x.std(ddof=1)]])

# u = log_caw + log_daw, c = ca and v = log_daw, each regressed on those before it.
START = {
    "g_u": [6.0, 0.0],
    "g_c": [1.0, 0.0],
    "g_v": [2.5, 0.0],
    "b_cu": 0.0,
    "b_vu": 0.0,
    "b_vc": 0.0,
    "log_s_u": 0.0,
    "log_s_c": -0.5,
    "log_s_v": -0.5,
    "log_sigma": -1.5,
    "a": np.log(0.8 * slowest.feno * slowest.flow).to_numpy(),
    "t": np.full(N, 2.0),
    "z": np.random.default_rng(0).normal(0, 0.8, N),
}
position, unravel = ravel_pytree({name: jnp.asarray(value, float) for name, value in START.items()})


def population(p: dict[str, jax.Array]) -> tuple[jax.Array, jax.Array, jax.Array, jax.Array]:
    one, m_u, unit = np.array([1.0, 0.0]), UNSCALE @ p["g_u"], np.eye(3)
    ca = UNSCALE @ p["g_c"] + p["b_cu"] * (m_u - 6 * one)
    daw = UNSCALE @ p["g_v"] + p["b_vu"] * (m_u - 6 * one) + p["b_vc"] * (ca - one)
    l_u = jnp.exp(p["log_s_u"]) * unit[0]
    l_c = p["b_cu"] * l_u + jnp.exp(p["log_s_c"]) * unit[1]
    l_v = p["b_vu"] * l_u + p["b_vc"] * l_c + jnp.exp(p["log_s_v"]) * unit[2]
    root = jnp.stack([l_c, l_u - l_v, l_v])
    cov = root @ root.T
    sds = jnp.sqrt(jnp.diag(cov))
    cors = (cov / jnp.outer(sds, sds))[np.triu_indices(3, 1)]
    return jnp.concatenate([ca, m_u - daw, daw]), sds, cors, jnp.exp(p["log_sigma"])


def paper_prior(coef: jax.Array, sds: jax.Array, cors: jax.Array, sigma: jax.Array) -> jax.Array:
    lp = -0.5e-6 * ((coef - np.array([2, 0, np.log(68), 0, np.log(12), 0])) ** 2).sum()
    scales = jnp.append(sds, sigma)
    lp += (-1.002 * jnp.log(scales) - 0.001 / scales**2).sum()
    return lp - 0.5 * jnp.log((1 - cors[0] ** 2) * (1 - cors[2] ** 2))


def default_prior(coef: jax.Array, sds: jax.Array, cors: jax.Array, sigma: jax.Array) -> jax.Array:
    levels, slopes = coef[::2] + x.mean() * coef[1::2], x.std(ddof=1) * coef[1::2]
    levels = levels.at[0].set(jnp.log(levels[0]))
    lp = -levels[0] - 0.5 * (((levels - np.log([2, 68, 12])) / np.array([1, 1.5, 1.5])) ** 2).sum()
    lp -= 0.5 * ((slopes / np.array([2.5, 1, 1])) ** 2).sum()
    scales = jnp.append(sds, sigma)
    lp += (jnp.log(scales) - np.array([1, 2, 2, 10]) * scales).sum()
    return lp + jnp.log(1 + 2 * cors.prod() - (cors**2).sum())


def potential(flat: jax.Array) -> jax.Array:
    p = unravel(flat)
    coef, sds, cors, sigma = population(p)
    lp = {"paper": paper_prior, "default": default_prior}[sys.argv[5]](coef, sds, cors, sigma)
    lp += p["log_sigma"] - 3 * jnp.log(sds).sum()
    lp += 6 * p["log_s_u"] + 4 * p["log_s_c"] + 2 * p["log_s_v"]
    soft = jnp.log1p(jnp.exp(p["t"]))
    ca, s_v = CA_SCALE * soft, jnp.exp(p["log_s_v"])
    v_base = p["g_v"][0] + p["g_v"][1] * xs + p["b_vc"] * (ca - 1)
    v = v_base + p["b_vu"] * (p["a"] - 5.85) + s_v * p["z"]
    daw = jnp.exp(v)
    caw = jnp.exp(p["a"]) / (REFERENCE_FLOW * (1 - jnp.exp(-daw / REFERENCE_FLOW)))
    u6, mean_u6, c_base = jnp.log(caw) + v - 6, p["g_u"][0] + p["g_u"][1] * xs - 6, p["g_c"][0] + p["g_c"][1] * xs
    squares = (
        ((u6 - mean_u6) * jnp.exp(-p["log_s_u"])) ** 2
        + ((ca - c_base - p["b_cu"] * u6) * jnp.exp(-p["log_s_c"])) ** 2
        + ((v - v_base - p["b_vu"] * u6) / s_v) ** 2
    )
    kept = jnp.log(jax.scipy.special.erfc(-(c_base + p["b_cu"] * mean_u6) / (np.sqrt(2) * sds[0])))
    lp += (p["t"] - soft - 0.5 * squares - kept).sum() - N * (p["log_s_u"] + p["log_s_c"])
    ss = WITHIN + ((WEIGHT * (MEAN - jnp.log(caw + (ca - caw) * jnp.exp(daw * NEG_INV_FLOW)))) ** 2).sum()
    return -(lp - len(rows) * p["log_sigma"] - 0.5 * ss / sigma**2)


def main() -> None:
    warmup, draws = map(int, sys.argv[3:5])
    begin, advance = hmc(potential, algo="NUTS")

    def step(state: Any, _: None) -> tuple[Any, jax.Array]:
        state = advance(state)
        coef, sds, cors, sigma = population(unravel(state.z))
        return state, jnp.concatenate([coef, sds, cors, sigma[None]])

    options = {"trajectory_length": None, "target_accept_prob": float(sys.argv[6])}
    states = [begin(position, warmup, rng_key=jax.random.PRNGKey(chain), **options) for chain in range(4)]
    run = jax.jit(lambda state: jax.lax.scan(step, state, length=warmup + draws)[1]).lower(states[0]).compile()
    began = time.process_time()
    chains = [np.asarray(run(state))[warmup:] for state in states]
    print(time.process_time() - began)
    pd.DataFrame(np.concatenate(chains)).to_csv(sys.argv[2], index=False)


if __name__ == "__main__":
    main()
