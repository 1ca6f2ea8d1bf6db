from fastapi import FastAPI
from pydantic import BaseModel

# The paths are relative to the route's prefix, /my-project.
app = FastAPI(title="my-project")


class Person(BaseModel):
    name: str


@app.get("/")
async def hello() -> dict[str, str]:
    return {"message": "Hello from my-project."}


@app.post("/greetings", status_code=201)
async def greet(person: Person) -> dict[str, str]:
    print("Sending a greeting.")
    return {"message": f"Hello, {person.name}."}
