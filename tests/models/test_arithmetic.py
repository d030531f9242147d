import pytest
import torch

from oncofed.models.arithmetic import computing_in


@pytest.mark.parametrize(
    ("arithmetic", "has_mkl", "is_fused"),
    [("bfloat16", False, False), ("bfloat16", True, True), ("float32", False, True)],
)
def test_fused_attention_is_avoided_only_where_it_is_slow(
    monkeypatch, arithmetic, has_mkl, is_fused
):
    monkeypatch.setattr(torch.backends.mkl, "is_available", lambda: has_mkl)
    tokens = torch.randn(1, 2, 8, 16, generator=torch.Generator().manual_seed(0))
    with computing_in(arithmetic, torch.device("cpu")), torch.profiler.profile() as profile:
        found = torch.nn.functional.scaled_dot_product_attention(tokens, tokens, tokens)
    assert any("flash" in event.name for event in profile.events()) == is_fused
    assert found.dtype == getattr(torch, arithmetic)
    expected = (tokens @ tokens.mT / 4).softmax(-1) @ tokens
    torch.testing.assert_close(found.float(), expected, atol=0.05, rtol=0)
