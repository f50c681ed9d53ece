from scripts import write_settings_page


def test_the_settings_page_is_current():
    assert write_settings_page.PAGE.read_text() == write_settings_page.page(), "run scripts/write_settings_page.py"
