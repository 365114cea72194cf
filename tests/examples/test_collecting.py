import contextlib
import io

import openpyxl

from support.channels_smtp import MailServer
from support.examples import example, site
from support.stack import free_port, wait_until


def test_the_price_list_arrives_as_a_spreadsheet():
    with contextlib.closing(MailServer()) as server:
        env = {"SUPPLIER_URL": f"http://127.0.0.1:{free_port()}", "SMTP_URL": server.section["url"]}
        with site("collecting/supplier.py", env), example("collecting", env):
            (mail,) = wait_until(lambda: server.mails)
    (attached,) = mail.iter_attachments()
    assert (mail["To"], attached.get_filename()) == ("buyers@example.com", "prices.xlsx")
    sheet = openpyxl.load_workbook(io.BytesIO(attached.get_content())).active
    assert list(sheet.values) == [
        ("SKU", "Name", "Price"),
        ("A001", "电热水壶", 129),
        ("A002", "Teapot <large>", 59.5),
        ("A003", "=1+1 gift set", 88),
    ]
    assert sheet["B4"].data_type == "s"
