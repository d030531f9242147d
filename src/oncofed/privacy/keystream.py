"""Random words that nobody can foretell without their key: the output of ChaCha20."""

import hashlib
import secrets

import numpy as np
from cryptography.hazmat.primitives.ciphers import Cipher, algorithms

KEY_BYTES = 32


class Keystream:
    """A stream of random words. No key may serve two purposes, since the nonce is always zero."""

    def __init__(self, key: bytes) -> None:
        self._cipher = Cipher(algorithms.ChaCha20(key, bytes(16)), mode=None).encryptor()

    @classmethod
    def secret(cls) -> "Keystream":
        """Returns a stream that the operating system keys. The key is stored nowhere."""
        return cls(secrets.token_bytes(KEY_BYTES))

    @classmethod
    def seeded(cls, seed: int) -> "Keystream":
        """Returns a stream for a simulation, which can be repeated, and so hides nothing."""
        return cls(hashlib.sha256(str(seed).encode()).digest())

    def words(self, count: int) -> np.ndarray:
        """Returns the next 64-bit words, as signed integers."""
        return np.frombuffer(self._cipher.update(bytes(8 * count)), "<i8")

    def uniform(self, count: int) -> np.ndarray:
        """Returns numbers above 0, and up to 1."""
        return ((self.words(count) & (2**53 - 1)) + 1) / 2**53
