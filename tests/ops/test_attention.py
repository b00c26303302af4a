import random

import pytest
import torch

from imfa.ops.attention import attention


@pytest.mark.parametrize("seed", range(20))
@pytest.mark.parametrize(("dtype", "tolerance"), [(torch.float32, 3e-5), (torch.float64, 1e-12)])
@torch.no_grad()
def test_inference_on_a_cpu_matches_the_formula(seed, dtype, tolerance):
    rng = random.Random(seed)
    images, heads = rng.randint(0, 3), rng.randint(1, 3)
    queries, keys = rng.choice([1, 63, 64, 150]), rng.choice([1, 7, 64, 65, 200])
    key_width, value_width = rng.choice([(5, 5), (32, 32), (64, 32), (128, 9), (130, 130)])
    q = rng.choice([1, 8]) * torch.randn(images, queries, heads, key_width, dtype=dtype)
    k = torch.randn(keys, images, heads, key_width, dtype=dtype).transpose(0, 1)
    v = torch.randn(images, keys, heads, value_width, dtype=dtype)
    padding = torch.arange(keys) < torch.randint(keys, (images, 1)) * rng.randint(0, 1)

    logits = torch.einsum("bqhc,bkhc->bhqk", q.double(), k.double()) / key_width**0.5
    weights = logits.masked_fill(padding[:, None, None], -torch.inf).softmax(-1)
    expected = torch.einsum("bhqk,bkhc->bqhc", weights, v.double()).flatten(2)
    found = attention(
        q.flatten(2), k.flatten(2), v.flatten(2), heads, padding if padding.any() else None
    )
    torch.testing.assert_close(found.double(), expected, atol=tolerance, rtol=0)
