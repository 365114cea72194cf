"""A FastAPI application to import from its own OpenAPI document."""

from typing import Annotated

from fastapi import Cookie, FastAPI, Form, Header, Query, UploadFile
from pydantic import BaseModel, Field


class Comment(BaseModel):
    text: str = Field(min_length=1)
    replies: list["Comment"] = []


class Post(BaseModel):
    id: int
    title: str


def build():
    app = FastAPI()

    @app.post("/comments", operation_id="comment", tags=["comments"])
    def comment(comment: Comment):
        return comment

    @app.put("/posts/{id}", operation_id="renumber", tags=["posts"])
    def renumber(id: int, post: Post):
        return {"path": id, "body": post.id}

    @app.post("/posts", operation_id="publish", tags=["posts"])
    def publish(posts: list[Post], draft: bool = False):
        return {"titles": [post.title for post in posts], "draft": draft}

    @app.get("/search", operation_id="search")
    def search(
        tag: Annotated[list[str], Query()],
        x_region: Annotated[str, Header()],
        theme: Annotated[str, Cookie()],
        limit: int | None = None,
    ):
        return [tag, x_region, theme, limit]

    @app.post("/subscribe", operation_id="subscribe")
    def subscribe(email: Annotated[str, Form()]):
        return email

    @app.post("/pictures", operation_id="upload")
    async def upload(picture: UploadFile, caption: Annotated[str, Form()]):
        return [picture.filename, (await picture.read()).decode(), caption]

    return app
