"""The masks that hide one site's term of a sum.

Bonawitz et al., 2017, "Practical Secure Aggregation for Privacy-Preserving Machine Learning",
https://eprint.iacr.org/2017/281, without its secret sharing: hospitals come back, with their disks.

Each pair of sites shares a mask, which one adds and the other subtracts. Each site also adds a mask
of its own, and gives that one's seed away only for the one attempt that is to count. Without it, a
late upload would complete a second sum, which differs from the first by the late site's term.
"""

from collections.abc import Mapping

import torch
from cryptography.hazmat.primitives.asymmetric.x25519 import X25519PrivateKey, X25519PublicKey
from cryptography.hazmat.primitives.hashes import SHA256
from cryptography.hazmat.primitives.kdf.hkdf import HKDF
from torch import Tensor

from oncofed.privacy.keystream import KEY_BYTES, Keystream

_AT_ONCE = 2**15  # words, which stay in the processor's cache


def public_key_of(private_key: bytes) -> bytes:
    return X25519PrivateKey.from_private_bytes(private_key).public_key().public_bytes_raw()


def pair_seed(private_key: bytes, peer_key: bytes, context: bytes) -> bytes:
    """Derives the seed of a pair's mask, which is the same at both if they agree on the context."""
    secret = X25519PrivateKey.from_private_bytes(private_key)
    shared = secret.exchange(X25519PublicKey.from_public_bytes(peer_key))
    return HKDF(SHA256(), KEY_BYTES, salt=None, info=context).derive(shared)


def add_mask(vector: Tensor, seed: bytes, sign: int) -> None:
    """Adds or subtracts the seed's mask in place, modulo 2⁶⁴."""
    stream = Keystream(seed)
    for part in vector.split(_AT_ONCE):
        values = part.numpy()
        values += sign * stream.words(len(values))


def masked(
    vector: Tensor,
    site: str,
    private_key: bytes,
    keys: Mapping[str, bytes],
    context: bytes,
    own_seed: bytes,
) -> Tensor:
    """Returns the vector under the site's own mask and one for each peer.

    keys: the public ones of all sites in the sum. context: all that they must agree on.
    """
    vector = vector.clone(memory_format=torch.contiguous_format)
    add_mask(vector, own_seed, 1)
    for peer in keys.keys() - {site}:
        add_mask(vector, pair_seed(private_key, keys[peer], context), 1 if site < peer else -1)
    return vector
