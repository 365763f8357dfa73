import pytest

from teambus_worker.documents.charsets import decode


@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        *(("Grüße, Zoë\n", name) for name in ("utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32")),
        ("café", "cp1252"),
        ("¿Dónde está mi pedido, señor? Cuesta 5 € y mide 3 m².", "cp1252"),
        ("Não recebi a confirmação, “obrigado”", "cp1252"),
        ("Gdzie jest moje zamówienie? Zapłaciłem za nie w zeszłą środę i wciąż go nie dostałem.", "cp1250"),
        ("Где мой заказ? Я оплатил покупку на прошлой неделе и до сих пор ничего не получил.", "cp1251"),
        ("注文した商品がまだ届いていません。配送状況を確認してください。", "cp932"),
    ],
)
def test_text_comes_back_as_it_was_saved(text, encoding):
    assert decode(text.encode(encoding)) == text


def test_a_log_with_colours_is_text():
    assert decode(b"\x1b[31mERROR\x1b[0m no\n" * 50) == "\x1b[31mERROR\x1b[0m no\n" * 50


def test_the_whole_file_decides_and_not_its_start():
    assert decode(b"plain\n" * 50_000 + "café".encode("cp1252")).endswith("café")


def test_binary_data_is_not_text():
    assert decode(b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR\0\0\0\1") is None
