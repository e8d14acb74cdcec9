from math import ceil

import numpy as np

from pytest_gpuperf import InOut, Kernel


def test_adamw(gpuperf):
    n, step = 5_717_417, 37
    learning_rate, beta1, beta2, epsilon, weight_decay, loss_scale = 1e-3, 0.9, 0.95, 1e-8, 0.1, 1024.0
    config = (learning_rate, beta1, beta2, epsilon, weight_decay, loss_scale)
    params = gpuperf.rng.normal(0, 0.02, n).astype(np.float32)
    grads = gpuperf.rng.normal(0, 1e-3 * loss_scale, n).astype(np.float16)
    m = gpuperf.rng.normal(0, 3e-4, n).astype(np.float32)
    v = gpuperf.rng.uniform(5e-7, 2e-6, n).astype(np.float32)
    params_out, m_out, v_out = InOut(params), InOut(m), InOut(v)
    adamw = Kernel("optimizers/adamw.cu", "adamw<__half>")

    def reference():
        g = grads.astype("f8") / loss_scale
        new_m = beta1 * m + (1 - beta1) * g
        new_v = beta2 * v + (1 - beta2) * g**2
        direction = new_m / (1 - beta1**step) / (np.sqrt(new_v / (1 - beta2**step)) + epsilon)
        new_params = params - learning_rate * (direction + weight_decay * params)
        return {params_out: new_params, m_out: new_m, v_out: new_v}

    gpuperf(
        adamw(2048, 256, (params_out, grads, m_out, v_out, n, config, step)),
        reference=reference,
        bytes_moved=6 * params.nbytes + grads.nbytes,
    )


def test_rowwise_adagrad(gpuperf):
    rows, dim, count, learning_rate, epsilon = 250_007, 50, 61_283, 0.05, 1e-8
    table = gpuperf.rng.standard_normal((rows, dim), dtype=np.float32)
    accumulator = gpuperf.rng.uniform(1, 10, rows).astype(np.float32)
    grad = gpuperf.rng.standard_normal((count, dim), dtype=np.float32)
    ids = np.sort(gpuperf.rng.choice(rows, count, replace=False))
    table_out, accumulator_out = InOut(table), InOut(accumulator)
    adagrad = Kernel("optimizers/rowwise_adagrad.cu", "rowwise_adagrad")

    def reference():
        new_accumulator = accumulator.astype("f8")
        new_accumulator[ids] += (grad.astype("f8") ** 2).mean(1)
        new_table = table.astype("f8")
        new_table[ids] -= learning_rate * grad / (np.sqrt(new_accumulator[ids, None]) + epsilon)
        return {table_out: new_table, accumulator_out: new_accumulator}

    gpuperf(
        adagrad(ceil(count / 256), 256, (table_out, accumulator_out, grad, ids, count, dim, learning_rate, epsilon)),
        reference=reference,
        bytes_moved=3 * grad.nbytes + ids.nbytes,
    )
