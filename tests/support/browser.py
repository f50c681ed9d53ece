"""A person at the web pages, who finds things by what they say."""

from playwright.async_api import expect

MARKUP = '<img src=x onerror="alert(1)"><b>bold</b>'
REFUSALS = "net::ERR_FAILED|status of [45]"
"""What the browser itself logs of a request that is cut off or refused."""


class Visitor:
    def __init__(self, page, yard):
        self.page = page
        self.yard = yard

    async def sign_in_link(self):
        return f"/sign-in?ticket={(await self.yard.post('/sign-in/tickets'))['ticket']}"

    def field(self, label):
        return self.page.get_by_label(label, exact=True)

    def button(self, name):
        return self.page.get_by_role("button", name=name, exact=True)

    def link(self, name):
        return self.page.get_by_role("main").get_by_role("link", name=name, exact=True).first

    def card(self, title):
        return self.page.locator("section").filter(has=self.page.get_by_role("heading", name=title, exact=True))

    def tab(self, title):
        return self.page.get_by_role("navigation").get_by_role("link", name=title, exact=True)

    async def visit(self, title):
        await self.tab(title).click()
        await expect(self.tab(title)).to_have_attribute("aria-current", "page")

    async def fill(self, values):
        for label, value in values.items():
            await self.field(label).fill(value)

    async def say(self, message):
        await self.field("Message").fill(message)
        await self.field("Message").press("Enter")

    async def sees(self, text, within=None):
        await expect(within or self.page.get_by_role("main")).to_contain_text(text, use_inner_text=True)

    async def sees_error(self, text):
        await self.sees(text, self.page.get_by_role("alert"))

    async def sees_markup_as_text(self, place):
        await expect(self.page.locator(place).filter(has_text=MARKUP).first).to_be_visible()
        assert await self.page.locator("main img, main b").count() == 0

    async def submit(self):
        """Presses Submit, and returns the new submission's id."""
        await self.button("Submit").click()
        await self.page.wait_for_url("**/ui/submissions/*")
        return self.page.url.rpartition("/")[2].partition("?")[0]

    async def key_to(self, target, key="Enter"):
        """Reaches the target with Tab alone, and presses a key on it."""
        await expect(target).to_be_visible()
        element = await target.element_handle()
        for _ in range(150):
            if await element.evaluate("element => element === document.activeElement"):
                return key and await self.page.keyboard.press(key)
            await self.page.keyboard.press("Tab")
        raise AssertionError(f"Tab does not reach {target}")

    async def type_into(self, label, text):
        await self.key_to(self.field(label), None)
        await self.page.keyboard.type(text)


async def lose_the_answer(route):
    await route.fetch()
    await route.abort()
