"""Signs that a site wants to see a person. We report that, and never try to get past it."""

from collections.abc import Mapping

CHALLENGE = (
    "challenge: the site shows a captcha or another check for people. "
    "Take another route, or ask a person"
)
TITLES = ("just a moment...", "attention required! | cloudflare", "human verification", "安全验证")
WIDGETS = (
    ".g-recaptcha:not(button, input, [data-size=invisible]), .h-captcha:not(button), "
    ".cf-turnstile, #challenge-form, #px-captcha, .geetest_holder, .nc-container, "
    "iframe[src*='captcha' i]:not([src*='invisible']), iframe[src*='challenges.cloudflare.com'], "
    "img[src*='captcha' i], input[name*='captcha' i]"
)


def announces_challenge(headers: Mapping[str, str]) -> bool:
    return headers.get("cf-mitigated") == "challenge" or "x-amzn-waf-action" in headers
