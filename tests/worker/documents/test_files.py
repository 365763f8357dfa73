"""Files as people save them, read as text or as a picture."""

import datetime
import io
import zipfile
from email.message import EmailMessage

import pypdf
import pytest
from PIL import Image
from pypdf.generic import ArrayObject, DictionaryObject, NameObject, TextStringObject

from teambus import Attachment
from teambus_protocol.schema.attachments import check_attachments
from teambus_worker.documents import conversion
from teambus_worker.documents.document import Unreadable
from teambus_worker.documents.readers import MAIL, read_document
from tests.support.commands import ROOT
from tests.support.files import picture, word_file, workbook
from tests.worker.knowledge.documents import pdf

SAVED = ROOT / "tests/worker/documents/saved"


async def converted(data, media_type="application/octet-stream"):
    [checked] = check_attachments([Attachment(data, media_type)])
    return await conversion.converted(checked, 10_000)


def saved(image, format, **options):
    image.save(file := io.BytesIO(), format, **options)
    return file.getvalue()


def test_a_word_file_gives_its_header_and_no_marks_inside_a_number():
    document = read_document(word_file(["Card 4111 ", "1111", " 1111 *1111"], header="Invoice 5521"), "text/plain")
    assert document.text == "Card 4111 1111 1111 *1111\n\n[header]\nInvoice 5521" and not document.gaps


def test_a_sheets_cells_read_as_they_are_shown():
    data = workbook(["zip", "country", "day", "note"], [], ["00123", "NA", datetime.date(2026, 3, 4), "a|b"])
    assert read_document(data, "").text == "zip | country | day | note\n00123 | NA | 2026-03-04 | a\\|b"


@pytest.mark.parametrize("suffix", ["doc", "odt", "rtf", "xls", "ods"])
def test_what_libreoffice_saves_is_read(suffix):
    document = read_document((SAVED / f"parts.{suffix}").read_bytes(), "")
    assert "Zoë" in document.text and "hinge | 4" in document.text
    assert bool(document.gaps) == (suffix in ("doc", "xls"))


def edited(data, name, old, new):
    with zipfile.ZipFile(io.BytesIO(data)) as before, zipfile.ZipFile(file := io.BytesIO(), "w") as after:
        assert old in before.read(name)
        for member in before.namelist():
            after.writestr(member, before.read(member).replace(old, new) if member == name else before.read(member))
    return file.getvalue()


@pytest.mark.parametrize(
    ("markup", "text", "gap"),
    [
        ("<w:noBreakHyphen/>", "5-7", ""),
        ('</w:r><w:r><w:rPr><w:vertAlign w:val="superscript"/></w:rPr>', "5^7", ""),
        ('<w:sym w:font="Symbol" w:char="F06D"/>', "5\ufffd7", "font of symbols"),
        ('<w:fldChar w:fldCharType="end"><w:ffData><w:checkBox/></w:ffData></w:fldChar>', "57", "ticked boxes"),
    ],
)
def test_what_stands_between_two_digits_in_word_is_not_lost(markup, text, gap):
    data = edited(word_file("5_7"), "word/document.xml", b"_7", f"</w:t>{markup}<w:t>7".encode())
    document = read_document(data, "")
    assert document.text == text and gap in "".join(document.gaps) and bool(document.gaps) == bool(gap)


def test_what_a_sheet_does_not_show_is_named():
    sheet = "xl/worksheets/sheet1.xml"
    for data, gap in (
        (workbook([1, "=A1*2"]), "formulas have no value"),
        (edited(workbook([1], [2]), sheet, b'<row r="2"', b'<row r="2" hidden="1"'), "hidden rows"),
        (edited(workbook([1]), "docProps/app.xml", b"</Properties>", b""), "part of it is damaged"),
    ):
        assert gap in "".join(read_document(data, "").gaps)


def test_a_pages_answers_and_corrections_are_read():
    page = "<del>100</del> 10<sup>6</sup><input value=Ann><input type=checkbox checked><option selected>gold</option>"
    assert read_document(page.encode(), "text/html").text == "[struck out: 100] 10^6 Ann [x] \n[chosen] gold"


def test_a_file_that_unpacks_past_the_limit_is_refused_unread():
    with zipfile.ZipFile(file := io.BytesIO(word_file("Hello")), "a", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("word/header9.xml", bytes(101 << 20))
    with pytest.raises(Unreadable, match="unpacks to more than 100 MiB"):
        read_document(file.getvalue(), "")


def test_a_filled_in_form_is_read():
    writer = pypdf.PdfWriter(clone_from=io.BytesIO(pdf("Name:")))
    entries = {"/FT": NameObject("/Tx"), "/T": TextStringObject("name"), "/V": TextStringObject("Zoë Peeters")}
    field = DictionaryObject({NameObject(key): value for key, value in entries.items()})
    writer.root_object[NameObject("/AcroForm")] = DictionaryObject(
        {NameObject("/Fields"): ArrayObject([writer._add_object(field)])}
    )
    writer.write(file := io.BytesIO())
    assert read_document(file.getvalue(), "").sections[-1] == ("form", "name: Zoë Peeters")


def test_a_mail_gives_its_headers_its_body_once_and_its_files():
    mail = EmailMessage()
    mail["Subject"] = "Größe"
    mail.set_content("Plain.")
    mail.add_alternative("<p>Привет</p>", subtype="html", charset="koi8-r", cte="base64")
    mail.add_attachment(word_file("Rent is 900."), "application", "octet-stream", filename="lease.docx")
    mail.add_attachment(bytes(range(256)) * 9, "application", "octet-stream", filename="tool.bin")
    document = read_document(mail.as_bytes(), MAIL)
    assert document.text.split("\n\n") == ["Subject: Größe", "Привет", "[lease.docx]\nRent is 900."]
    assert document.gaps == ("Of the file 'tool.bin' in it: It is not text. Save it as PDF, Word, Excel or text.",)


@pytest.mark.parametrize(("row", "charset"), [("机,東京", "cp932"), ("стол,Москва", "cp1251"), ("桌子,北京", "gbk")])
async def test_a_few_letters_after_many_plain_rows_are_right_and_in_doubt_unless_declared(row, charset):
    data = b"desk,London\r\n" * 600 + row.encode(charset)
    guessed, declared = await converted(data, "text/csv"), await converted(data, f"text/csv; charset={charset}")
    assert guessed.text.endswith(row) and "encoding is in doubt" in guessed.gaps[0]
    assert declared.text.endswith(row) and not declared.gaps


@pytest.mark.parametrize("text", ["GIFT,12\n", "BMW,3\n", "Zoë,€5\n"])
async def test_a_text_is_not_taken_for_a_picture_nor_doubted(text):
    made = await converted(text.encode("cp1252"), "text/csv")
    assert (made.text, made.gaps) == (text, ())


@pytest.mark.parametrize("format", ["JPEG", "PNG", "WEBP", "TIFF"])
async def test_a_photo_is_turned_upright(format):
    image, exif = Image.new("RGB", (60, 20), "blue"), Image.Exif()
    image.paste("red", (0, 0, 20, 20))
    exif[0x0112] = 6
    upright = Image.open(io.BytesIO((await converted(saved(image, format, exif=exif))).picture))
    assert upright.size == (20, 60) and upright.getpixel((10, 5))[0] > 200 and not upright.getexif().get(0x0112)


async def test_a_heic_photo_becomes_an_upright_jpeg():
    made = await converted((SAVED / "turned.heic").read_bytes())
    upright = Image.open(io.BytesIO(made.picture))
    assert made.media_type == "image/jpeg" and upright.size == (64, 192) and upright.getpixel((32, 10))[0] > 200


@pytest.mark.parametrize(("size", "expected"), [((100, 9000), (88, 7920)), ((4096, 4096), (2048, 2048))])
async def test_a_large_picture_is_scaled(size, expected):
    made = Image.open(io.BytesIO((await converted(saved(Image.new("P", size), "PNG"))).picture))
    assert made.size == pytest.approx(expected, rel=0.02) and max(made.size) <= 8000


async def test_what_is_missing_is_named():
    pages = [Image.new("1", (9, 9)), Image.new("1", (9, 9))]
    for data, gap in (
        (saved(pages[0], "TIFF", save_all=True, append_images=pages[1:]), "first of its 2 pages"),
        (word_file("Hello", with_picture=True), "pictures in it were left out"),
        (word_file("Hello")[:2000], "damaged"),
        (picture(side=64)[:200], "damaged"),
        (picture(format="PDF"), "may be a scan"),
        (pdf("Secret", password="p"), "needs a password"),
    ):
        assert gap in " ".join((await converted(data)).gaps)


async def test_a_reader_that_takes_too_long_is_stopped(monkeypatch):
    monkeypatch.setattr(conversion, "MAX_SECONDS", 0.001)
    assert "too much time or memory" in (await converted(word_file("Hello"))).gaps[0]


def test_a_large_workbook_gives_its_first_whole_rows_and_says_so():
    data = workbook(*([f"part {number}", number] for number in range(5)))
    first = read_document(data, "text/plain", most_chars=20)
    assert first.text == "part 0 | 0\npart 1 | 1" and "Only its first rows" in first.gaps[0]
    whole = read_document(data, "text/plain", most_chars=40)
    assert whole.text.endswith("part 4 | 4") and not whole.gaps


def test_a_long_pdf_is_read_only_as_far_as_is_needed():
    document = read_document(pdf("One page", "Another page", "The last"), "text/plain", most_chars=10)
    assert "Another page" in document.text and "The last" not in document.text
    assert document.gaps == ("Only 2 of its 3 pages were read.",)
