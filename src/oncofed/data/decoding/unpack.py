"""Run as a program, writes a DICOM file's stored values to stdout in NumPy's format.

GDCM, the one JPEG Lossless decoder that is not under the GPL and that pydicom supports, aborts the
whole process on some damaged files. In a process of its own it takes only that file down.
"""

import io
import sys

import numpy as np
import pydicom

if __name__ == "__main__":
    values = io.BytesIO()
    np.save(values, pydicom.dcmread(sys.argv[1], force=True).pixel_array, allow_pickle=False)
    sys.stdout.buffer.write(values.getbuffer())
