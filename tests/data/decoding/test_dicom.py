import io

import cv2
import gdcm
import imagecodecs
import numpy as np
import PIL.Image
import pydicom
import pytest
from making import dataset, dicom, surveyed, texture
from pydicom import uid
from pydicom.encaps import encapsulate

from oncofed.data.decoding.decode import decode
from oncofed.data.decoding.decoded import UnreadableError

STORED = np.array([[0, 1000, 2000, 4095]], np.uint16)
WINDOW = {"WindowCenter": 1500.5, "WindowWidth": 2001}  # 500 to 2500
FILM = texture(0, 64).astype(np.uint16) * 16


def table(values, bits, first=0):
    lut = pydicom.Dataset()
    lut.add_new("LUTDescriptor", "US", [len(values), first, bits])
    lut.add_new("LUTData", "OW", np.asarray(values, "<u2").tobytes())
    return [lut]


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    ("tags", "expected"),
    [
        ({}, [0, 62, 125, 255]),
        ({"bits": 14}, [0, 16, 31, 64]),
        ({"bits": 16}, [0, 62, 125, 255]),
        (WINDOW, [0, 64, 191, 255]),
        (WINDOW | {"VOILUTFunction": ""}, [0, 64, 191, 255]),
        ({"WindowCenter": [1500.5, 9], "WindowWidth": [2001, 9]}, [0, 64, 191, 255]),
        (WINDOW | {"PhotometricInterpretation": "MONOCHROME1"}, [255, 191, 64, 0]),
        (WINDOW | {"PresentationLUTShape": "INVERSE"}, [255, 191, 64, 0]),
        (
            WINDOW
            | {"PhotometricInterpretation": "MONOCHROME1", "PresentationLUTShape": "INVERSE"},
            [255, 191, 64, 0],
        ),
        (
            {"WindowCenter": 1000, "WindowWidth": 4000, "VOILUTFunction": "SIGMOID"},
            [69, 128, 186, 244],
        ),
        (WINDOW | {"RescaleSlope": 2, "RescaleIntercept": -1000}, [0, 64, 255, 255]),
        ({"RescaleSlope": 2, "RescaleIntercept": -1000}, [0, 62, 125, 255]),
        (WINDOW | {"VOILUTSequence": table(np.arange(4096) // 16, 8)}, [0, 62, 125, 255]),
        ({"VOILUTSequence": table([0, 512, 1023], 10, first=999)}, [0, 128, 255, 255]),
        ({"WindowCenter": 0, "WindowWidth": 0, "PixelPaddingValue": 4095}, [0, 128, 255, 0]),
        (
            {
                "PhotometricInterpretation": "MONOCHROME1",
                "PixelPaddingValue": 0,
                "PixelPaddingRangeLimit": 1000,
            },
            [0, 0, 130, 0],
        ),
    ],
    ids=lambda value: "+".join(value) if isinstance(value, dict) else "",
)
def test_stored_values_become_the_standards_display_values(tmp_path, tags, expected):
    assert decode(dicom(tmp_path / "a.dcm", STORED, **tags)).pixels.tolist() == [expected]


def test_signed_and_colour_pixels_decode(tmp_path):
    signed = dicom(tmp_path / "a.dcm", np.array([[-1000, 0, 3000]], np.int16), 16)
    assert decode(signed).pixels.tolist() == [[0, 64, 255]]
    colour = texture(0, colour=True)
    assert np.array_equal(decode(dicom(tmp_path / "b.dcm", colour, 8)).pixels, colour)


def compress_with_gdcm(plain, packed, syntax):
    reader, writer = gdcm.ImageReader(), gdcm.ImageWriter()
    change = gdcm.ImageChangeTransferSyntax()
    reader.SetFileName(str(plain))
    assert reader.Read()
    change.SetTransferSyntax(gdcm.TransferSyntax(gdcm.TransferSyntax.GetTSType(syntax)))
    change.SetInput(reader.GetImage())
    assert change.Change()
    writer.SetFileName(str(packed))
    writer.SetFile(reader.GetFile())
    writer.SetImage(change.GetOutput())
    assert writer.Write()


@pytest.mark.parametrize(
    "syntax",
    [
        uid.RLELossless,
        uid.JPEGLossless,
        uid.JPEGLosslessSV1,
        uid.JPEGLSLossless,
        uid.JPEG2000Lossless,
        uid.ImplicitVRLittleEndian,
        uid.DeflatedExplicitVRLittleEndian,
    ],
    ids=lambda syntax: syntax.keyword,
)
def test_lossless_compression_changes_no_pixel(tmp_path, syntax):
    plain = dicom(tmp_path / "a.dcm", FILM, SOPClassUID=uid.SecondaryCaptureImageStorage)
    packed = tmp_path / "b.dcm"
    if syntax.is_compressed:
        compress_with_gdcm(plain, packed, syntax)
    else:
        film = dataset(FILM)
        film.file_meta.TransferSyntaxUID = syntax
        film.save_as(packed, enforce_file_format=True)
    assert pydicom.dcmread(packed).file_meta.TransferSyntaxUID == syntax
    assert np.array_equal(decode(packed).pixels, decode(plain).pixels)


@pytest.mark.parametrize(
    ("tags", "cause"),
    [
        ({"NumberOfFrames": 60}, "tomosynthesis.*2D"),
        ({"PresentationIntentType": "FOR PROCESSING"}, "FOR PRESENTATION"),
        ({"SOPClassUID": uid.VLWholeSlideMicroscopyImageStorage}, "whole slide"),
        ({"Rows": 60_000, "Columns": 60_000}, "past the limit"),
        ({"Rows": 500}, "damaged"),
    ],
)
def test_what_is_not_one_finished_picture_is_refused(tmp_path, tags, cause):
    with pytest.raises(UnreadableError, match=cause):
        decode(dicom(tmp_path / "a.dcm", FILM, **tags))


def test_a_pacs_export_gives_its_images_and_patients_and_skips_its_reports(tmp_path):
    folder = tmp_path / "benign"
    dicom(folder / "IM0001", FILM, PatientID="Ann")
    dicom(folder / "1.2.840.77", FILM + 16, PatientID="Ann")
    dicom(folder / "anonymous", FILM + 32, PatientID="ANONYMOUS")
    bare = dataset(FILM + 48, PatientID="Bea")
    del bare.file_meta
    bare.save_as(folder / "no-preamble", implicit_vr=True, little_endian=True)
    report = dataset(FILM, SOPClassUID=uid.BasicTextSRStorage)
    del report.PixelData, report.Rows
    report.save_as(folder / "SR0001", enforce_file_format=True)
    (folder / "README").write_text("Exported on Monday.")
    found = surveyed(tmp_path)
    patients = {image.path.name: image.patient for image in found.images}
    assert patients == {
        "IM0001": "ann",
        "1.2.840.77": "ann",
        "anonymous": None,
        "no-preamble": "bea",
    }
    assert len({image.group for image in found.images}) == 3
    assert {image.patient for image in surveyed(tmp_path, patient_column="none").images} == {None}
    assert {path.name for path in found.sources[0].ignored} == {"README", "SR0001"}


def test_a_damaged_stream_that_would_abort_gdcm_is_only_an_unreadable_file(tmp_path):
    plain = dicom(tmp_path / "a.dcm", FILM, SOPClassUID=uid.SecondaryCaptureImageStorage)
    compress_with_gdcm(plain, tmp_path / "b.dcm", uid.JPEGLosslessSV1)
    raw = bytearray((tmp_path / "b.dcm").read_bytes())
    raw[raw.index(b"\xff\xc3") + 4] = 99  # the frame's bit depth
    (tmp_path / "b.dcm").write_bytes(raw)
    with pytest.raises(UnreadableError, match="damaged"):
        decode(tmp_path / "b.dcm")


def lossless_stream(values, syntax, bits):
    if syntax == uid.JPEGLosslessSV1:
        return bytes(imagecodecs.jpeg8_encode(values, lossless=True, bitspersample=bits))
    if syntax == uid.JPEGLSLossless:
        return bytes(imagecodecs.jpegls_encode(values))
    return bytes(imagecodecs.jpeg2k_encode(values, codecformat="j2k", reversible=True))


def with_stream(path, values, bits, syntax, stream, **tags):
    film = dataset(values, bits, PixelData=encapsulate([stream]), **tags)
    film.file_meta.TransferSyntaxUID = syntax
    film.save_as(path, enforce_file_format=True)
    return path


LOSSLESS = pytest.mark.parametrize(
    "syntax",
    [uid.JPEGLosslessSV1, uid.JPEGLSLossless, uid.JPEG2000Lossless],
    ids=lambda syntax: syntax.keyword,
)


@LOSSLESS
@pytest.mark.parametrize(
    ("values", "bits"),
    [(texture(0, 64), 8), (texture(0, 64, colour=True), 8), (FILM * 4, 14), (FILM * 16, 16)],
    ids=["8 bits", "colour", "14 bits", "16 bits"],
)
def test_a_padded_stream_of_any_depth_gives_its_pixels(tmp_path, syntax, values, bits):
    stream = lossless_stream(values, syntax, bits) + bytes(100)
    packed = with_stream(tmp_path / "b.dcm", values, bits, syntax, stream)
    plain = dicom(tmp_path / "a.dcm", values, bits)
    assert np.array_equal(decode(packed).pixels, decode(plain).pixels)


@LOSSLESS
@pytest.mark.parametrize(
    ("share_kept", "tags"),
    [(0.7, {}), (0.01, {}), (1, {"Rows": 32}), (1, {"Rows": 32, "Columns": 128})],
)
def test_a_stream_that_is_cut_short_or_of_another_size_is_refused(
    tmp_path, syntax, share_kept, tags
):
    stream = lossless_stream(FILM, syntax, 12)
    stream = stream[: round(share_kept * len(stream))]
    with pytest.raises(UnreadableError, match="damaged or cannot be decoded"):
        decode(with_stream(tmp_path / "a.dcm", FILM, 12, syntax, stream, **tags))


def test_a_compression_without_a_decoder_is_named(tmp_path):
    with pytest.raises(UnreadableError, match=r"MPEG2.*Export it uncompressed"):
        decode(with_stream(tmp_path / "a.dcm", FILM, 12, uid.MPEG2MPML, bytes(100)))


def test_eight_bit_lossy_jpeg_decodes(tmp_path):
    stream = cv2.imencode(".jpg", texture(0, 64), [cv2.IMWRITE_JPEG_QUALITY, 98])[1].tobytes()
    film = dataset(texture(0, 64), 8, PixelData=pydicom.encaps.encapsulate([stream]))
    film.file_meta.TransferSyntaxUID = uid.JPEGBaseline8Bit
    film.save_as(tmp_path / "a.dcm", enforce_file_format=True)
    np.testing.assert_allclose(
        decode(tmp_path / "a.dcm").pixels.astype(int), texture(0, 64), atol=4
    )


def item(**tags):
    made = pydicom.Dataset()
    made.update(tags)
    return [made]


def in_group(group, **macros):
    return {f"{group}FunctionalGroupsSequence": item(**macros)}


WINDOWED, OWN_RANGE = [0, 64, 191, 255], [0, 62, 125, 255]
ELSEWHERE = {"WindowCenter": 100, "WindowWidth": 100}


@pytest.mark.parametrize(
    ("tags", "expected"),
    [
        (in_group("Shared", FrameVOILUTSequence=item(**WINDOW)), WINDOWED),
        (
            in_group("PerFrame", FrameVOILUTSequence=item(**WINDOW))
            | in_group("Shared", FrameVOILUTSequence=item(**ELSEWHERE)),
            WINDOWED,
        ),
        (
            in_group("Shared", FrameVOILUTSequence=item(VOILUTSequence=table([0, 255], 8, 1999))),
            [0, 0, 255, 255],
        ),
        (
            WINDOW
            | in_group(
                "PerFrame",
                PixelValueTransformationSequence=item(RescaleSlope=2, RescaleIntercept=-1000),
            ),
            [0, 64, 255, 255],
        ),
        ({"VOILUTSequence": table(np.arange(4096), 16)}, OWN_RANGE),
        ({"VOILUTSequence": table(np.arange(4096) * 16, 12)}, OWN_RANGE),
        (WINDOW | {"VOILUTSequence": item(LUTExplanation="empty")}, WINDOWED),
        (WINDOW | {"VOILUTSequence": table([7, 7], 8)}, WINDOWED),
        ({"WindowCenter": [9, 1500.5], "WindowWidth": [0, 2001]}, WINDOWED),
        ({"WindowCenter": 40_000, "WindowWidth": 100}, OWN_RANGE),
        ({"WindowCenter": 1500, "WindowWidth": -5}, OWN_RANGE),
    ],
)
def test_the_first_window_that_works_is_found_wherever_it_stands(tmp_path, tags, expected):
    assert decode(dicom(tmp_path / "a.dcm", STORED, **tags)).pixels.tolist() == [expected]


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    ("text", "expected"), [("1500,5", WINDOWED), ("NaN   ", OWN_RANGE), ("centre", OWN_RANGE)]
)
def test_a_window_that_is_no_number_costs_no_image(tmp_path, text, expected):
    path = dicom(tmp_path / "a.dcm", STORED, **WINDOW)
    path.write_bytes(path.read_bytes().replace(b"1500.5", text.encode()))
    assert decode(path).pixels.tolist() == [expected]


@pytest.mark.parametrize("unit", [257, 1])
def test_a_dark_palette_image_stays_dark(tmp_path, unit):
    film = dataset(np.array([[10, 59]], np.uint8), 8, PhotometricInterpretation="PALETTE COLOR")
    for colour in ("Red", "Green", "Blue"):
        film.add_new(f"{colour}PaletteColorLookupTableDescriptor", "US", [256, 0, 16])
        entries = (np.arange(256) * unit).astype("<u2").tobytes()
        film.add_new(f"{colour}PaletteColorLookupTableData", "OW", entries)
    film.save_as(tmp_path / "a.dcm", enforce_file_format=True)
    assert decode(tmp_path / "a.dcm").pixels.tolist() == [[10, 59]]


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("options", [{"subsampling": 2}, {"subsampling": 0}, {"keep_rgb": True}])
def test_a_jpeg_that_is_tagged_rgb_gives_its_true_colours(tmp_path, options):
    picture, stream = texture(0, 64, blur=4, colour=True), io.BytesIO()
    PIL.Image.fromarray(picture).save(stream, "JPEG", quality=95, **options)
    marked = stream.getvalue()
    bare = marked[:2] + marked[4 + int.from_bytes(marked[4:6]) :]  # without JFIF's or Adobe's
    for frame in (marked, bare):
        film = dataset(picture, 8, PixelData=pydicom.encaps.encapsulate([frame]))
        film.file_meta.TransferSyntaxUID = uid.JPEGBaseline8Bit
        film.save_as(tmp_path / "a.dcm", enforce_file_format=True)
        assert abs(decode(tmp_path / "a.dcm").pixels.astype(int) - picture).mean() < 2


@pytest.mark.parametrize("air", [0, 100])
@pytest.mark.parametrize(("centre", "width"), [(0, 1), (128, 256)])
def test_a_window_that_turns_the_tissue_white_gives_way_to_the_next(tmp_path, air, centre, width):
    values = texture(0, 64).astype(np.uint16) * 4 + 1000
    values[:, :20] = np.random.default_rng(0).integers(air + 1, size=(64, 20))
    path = dicom(tmp_path / "a.dcm", values, WindowCenter=[centre, 1512], WindowWidth=[width, 1024])
    np.testing.assert_allclose(decode(path).pixels[:, 20:], texture(0, 64)[:, 20:], atol=1)


def test_12_bit_jpeg_is_read_unless_it_is_cut_short(tmp_path):
    values = np.add.outer(np.arange(48) * 40, np.arange(64) * 33).astype(np.uint16)
    stream = bytes(imagecodecs.jpeg8_encode(values, level=95, bitspersample=12))
    for name, held in (("whole", stream), ("cut", stream[: len(stream) * 3 // 4])):
        file = dataset(values, 12)
        file.file_meta.TransferSyntaxUID = uid.JPEGExtended12Bit
        file.PixelData = encapsulate([held])
        file.save_as(tmp_path / name, enforce_file_format=True)
    assert abs(decode(tmp_path / "whole").pixels - values / 4095 * 255).max() < 1.5
    with pytest.raises(UnreadableError, match="cut short"):
        decode(tmp_path / "cut")
