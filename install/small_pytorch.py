"""Installs Python and conda-forge's PyTorch for processors into a folder. `make install` runs it.

On Linux, pip's PyTorch brings 5 GB of CUDA, which a machine without an NVIDIA GPU never uses.
"""

import asyncio
import sys
import tempfile
from pathlib import Path

import rattler

# The generic build computes with OpenBLAS. The other one would add 650 MB of Intel's MKL.
PACKAGES = ["python 3.12.*", "pytorch >=2.11 cpu_generic*", "torchvision"]


async def install(folder: Path) -> None:
    with tempfile.TemporaryDirectory(dir=folder.parent) as downloads:
        packages = await rattler.solve(
            ["conda-forge"],
            PACKAGES,
            gateway=rattler.Gateway(cache_dir=downloads),
            virtual_packages=rattler.VirtualPackage.detect(),
        )
        await rattler.install(packages, folder, cache_dir=Path(downloads))


try:
    asyncio.run(install(Path(sys.argv[1]).absolute()))
except Exception as error:  # rattler's errors have no common base
    sys.exit(
        f"PyTorch could not be installed from conda-forge: {error}\n"
        "Try again, or add PYTORCH=pip to the command, which installs 5 GB more."
    )
