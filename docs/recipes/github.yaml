# Payloads: {"owner": "me", "repo": "app"}
#           {"owner": "me", "repo": "app", "issue": {"title": "Update the docs"}}
# The limits are from https://docs.github.com/en/rest/using-the-rest-api/rate-limits-for-the-rest-api.
# GitHub's limit on CPU time cannot be declared. Sluice pauses when GitHub reports it.
limits:
  github:   # for a personal access token
    rate: 5000/hour
    concurrency: 100
  # Most reads cost 1 point and most writes 5. GitHub counts each endpoint separately, so one shared count is stricter than it asks.
  github-points:
    rate: 900/min
    margin: 1s
  github-content:   # requests that create content
    rate: [80/min, 500/hour]
    margin: 1s
tasks:
  repo:get:
    url: https://api.github.com/repos/{{owner}}/{{repo}}
    method: GET
    headers: &github
      Authorization: Bearer ${GITHUB_TOKEN}
      Accept: application/vnd.github+json
    limits: [github, github-points]
  issue:create:
    url: https://api.github.com/repos/{{owner}}/{{repo}}/issues
    headers: *github
    body: issue
    limits:
      - github
      - {name: github-points, cost: 5}
      - github-content
