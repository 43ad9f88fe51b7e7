openapi: 3.0.3
info:
  title: Sluice's tasks API
  version: "1"
  description: Submit, read and cancel tasks from any language. http.md, beside this file, has examples.
  license: {name: MIT}
security:
  - bearer: []
  - apiKey: []
paths:
  /v1/tasks:
    post:
      operationId: submitTask
      summary: Submit a task
      requestBody:
        required: true
        description: At most 1 MiB.
        content:
          application/json:
            schema: {$ref: "#/components/schemas/Submission"}
      responses:
        "202":
          description: Redis has the task. If it had it already, under this id with the same type and payload, this is its present state.
          headers:
            Location:
              description: Where to read the task.
              required: true
              schema: {type: string}
          content:
            application/json:
              schema: {$ref: "#/components/schemas/Task"}
        "400": {$ref: "#/components/responses/Malformed"}
        "401": {$ref: "#/components/responses/WrongToken"}
        "403": {$ref: "#/components/responses/NoToken"}
        "409":
          description: The id is that of a task with another type or payload.
          content: &problem
            application/problem+json:
              schema: {$ref: "#/components/schemas/Problem"}
        "413":
          description: The body is over 1 MiB.
          content: *problem
        "422":
          description: The task could never run. Its type is unknown, its payload lacks a field, or its cost can never fit.
          content: *problem
        "503": {$ref: "#/components/responses/Unavailable"}
  /v1/tasks/{id}:
    parameters:
      - name: id
        in: path
        required: true
        schema: {type: string}
    get:
      operationId: getTask
      summary: Read a task, or wait for its end
      parameters:
        - name: wait
          in: query
          description: How long to wait for the task to end. Anything over 55s counts as 55s. A server that shuts down answers early.
          schema: {type: string, example: 30s}
      responses:
        "200":
          description: The task, whether or not it has ended.
          content:
            application/json:
              schema: {$ref: "#/components/schemas/Task"}
        "400": {$ref: "#/components/responses/Malformed"}
        "401": {$ref: "#/components/responses/WrongToken"}
        "403": {$ref: "#/components/responses/NoToken"}
        "404": {$ref: "#/components/responses/NoTask"}
        "503": {$ref: "#/components/responses/Unavailable"}
    delete:
      operationId: cancelTask
      summary: Cancel a task that is waiting or retrying
      responses:
        "200":
          description: The task is cancelled, now or earlier.
          content:
            application/json:
              schema: {$ref: "#/components/schemas/Task"}
        "401": {$ref: "#/components/responses/WrongToken"}
        "403": {$ref: "#/components/responses/NoToken"}
        "404": {$ref: "#/components/responses/NoTask"}
        "409":
          description: The task is running or has ended, and is left as it is.
          content: *problem
        "503": {$ref: "#/components/responses/Unavailable"}
components:
  securitySchemes:
    bearer: {type: http, scheme: bearer}
    apiKey: {type: apiKey, in: header, name: X-Api-Key}
  responses:
    Malformed:
      description: The request is malformed.
      content: *problem
    WrongToken:
      description: The token is missing or wrong.
      content: *problem
    NoToken:
      description: The server has no token, and so refuses every request.
      content: *problem
    NoTask:
      description: No task has this ID. It was never taken, its retention is over, or an operator dropped it.
      content: *problem
    Unavailable:
      description: Redis is away or full. A change may still have been made, so repeat a submission only with its id.
      headers:
        Retry-After:
          description: Seconds.
          required: true
          schema: {type: integer}
      content: *problem
  schemas:
    Submission:
      type: object
      required: [task, payload]
      additionalProperties: false
      properties:
        task: {type: string, description: The task's type.}
        payload: {nullable: true, description: Any JSON. It is kept byte for byte.}
        id:
          type: string
          nullable: true
          minLength: 1
          maxLength: 256
          description: Up to 256 bytes, with no control characters. By default Sluice chooses one.
        delay: {type: string, nullable: true, example: 10m, description: How long to hold the task. Not with at.}
        at: {type: string, nullable: true, format: date-time, description: Until when to hold the task. Not with delay.}
    Task:
      type: object
      required: [id, task, state]
      additionalProperties: false
      properties:
        id: {type: string}
        task: {type: string}
        state:
          type: string
          enum: [waiting, running, retrying, done, failed, unknown, expired, merged, cancelled]
        reply: {nullable: true, description: "The reply's body, if it is JSON."}
        reply_text: {type: string, description: "The reply's body, if it is other text."}
        reply_base64: {type: string, format: byte, description: "The reply's body, if it is not UTF-8."}
        error: {type: string, description: "Why the task is retrying, failed, unknown or expired, or which row of a lookup file it waits for."}
        merged_into: {type: string, description: The ID of the task that took this one's place.}
        expected_start: {type: string, format: date-time, description: "An estimate for a task that is waiting or retrying, if one can be made."}
    Problem:
      type: object
      description: As RFC 9457 has it.
      required: [title, status, detail]
      properties:
        title: {type: string}
        status: {type: integer}
        detail: {type: string}
        field: {type: string, description: The field or parameter that is at fault.}
