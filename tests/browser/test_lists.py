"""The Lists page shows what each change did."""

from playwright.sync_api import expect

from tests.support.browser import LIST_KEY, POLICY, locate_figure, navigate_to


def test_lists_page_reports_the_effect_of_each_change(deployment, admin_page):
    navigate_to(admin_page, "Lists")
    form = admin_page.get_by_role("form", name="Add values")
    toast = admin_page.locator("#toast")

    def submit_values(text, **selections):
        for name, option in selections.items():
            form.locator(f"[name={name}]").select_option(option)
        form.get_by_label("one a line").fill(text)
        form.get_by_role("button", name="Add").click()

    submit_values("c-1, c-2")
    expect(form.get_by_role("alert")).to_contain_text("Value 1 contains a comma")
    submit_values("c-1\nc-2", until="")
    expect(toast).to_have_text("Put 2 on the block list.")
    submit_values("c-1")
    expect(toast).to_have_text("No change for 1: already on the block list.")
    submit_values("c-1", until="1d")
    expect(toast).to_have_text("Shortened 1 on the block list.")

    submit_values("c-1", kind="allow")
    expect(form.get_by_role("alert")).to_contain_text("This value is on the block list")
    submit_values("Acme, Inc.", literal="true")
    expect(locate_figure(admin_page, "Allowed")).to_have_text("1")
    expect(form.locator("[name=kind]")).to_have_value("allow")
    submit_values("c-3")
    expect(locate_figure(admin_page, "Allowed")).to_have_text("2")
    expect(locate_figure(admin_page, "Blocked")).to_have_text("2")

    admin_page.get_by_label("Value", exact=True).fill("c-1")
    admin_page.get_by_role("button", name="Look up").click()
    expect(admin_page.locator("#look-up-result .buttons")).to_contain_text("until")

    other_field = deployment.write_policy(POLICY.replace('["customer"]', '["card"]'), "card.toml")
    assert deployment.run_command("policy", "apply", other_field, env=LIST_KEY).returncode == 0
    expect(locate_figure(admin_page, "Blocked")).to_have_text("0")
    expect(admin_page.locator("#inactive")).to_contain_text("4 values")
    expect(admin_page.locator("#look-up-result")).to_contain_text("On no list")
