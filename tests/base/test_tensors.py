import torch

from oncofed.base.tensors import Tensors


def test_tensors_have_the_dot_product_and_norm_of_one_vector():
    vector = Tensors({"a": torch.tensor([3.0, 0.0]), "b": torch.tensor([[4.0]])})
    assert (vector.norm(), vector.dot(vector.zeros() + 2)) == (5, 14)
