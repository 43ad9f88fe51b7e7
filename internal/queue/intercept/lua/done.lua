-- Does for several active tasks what asynq's scripts do for one that has succeeded. See ../done.go.
--
-- args.today           the key of asynq's count of today's tasks
-- args.todayExpiresAt  when that expires, in Unix seconds
-- args.tasks           each has an id, hasCallback if it may, and the key of its uniqueLock if it has one. A task with a
--                      retention also has its new message, and keptUntil in Unix seconds
--
-- Reply: for each task, the error that asynq's script would give, or ''. A repeated call gives NOT FOUND
local active, leases, total = asynq .. 'active', asynq .. 'lease', asynq .. 'processed'
-- A list and not a count: once pcall has caught an error, the embedded store gives functions their own copies of outer locals.
local done = {}
local anyHasTerms = redis.call('EXISTS', expiries, sequences) > 0

-- retire deletes or keeps a task that has left the active list, and gives its error.
local function retire(task)
  local id = task.id
  if redis.call('ZREM', leases, id) == 0 then
    return 'NOT FOUND'
  end
  if anyHasTerms then
    endTerms(id)
  end
  if task.hasCallback then
    sendCallback(id, 'done')
  end
  if task.keptUntil then
    if redis.call('ZADD', asynq .. 'completed', task.keptUntil, id) == 0 then
      return 'INTERNAL'
    end
    redis.call('HSET', tasks .. id, 'msg', task.message, 'state', 'completed')
  elseif redis.call('DEL', tasks .. id) == 0 then
    return 'NOT FOUND'
  end
  done[#done + 1] = id
  freeUniqueLock(task.uniqueLock, id)
  return ''
end

local function finish(task, wasActive)
  local problem = wasActive and retire(task) or 'NOT FOUND'
  noteEnd(task.id, 'done', '')
  return problem
end

local problems = {}
for i, task in ipairs(args.tasks) do
  -- An error in this first write, such as READONLY, is every task's, and the client must see it to fail over.
  local wasActive = redis.call('LREM', active, '0', task.id) > 0
  local _, problem = pcall(finish, task, wasActive)
  problems[i] = type(problem) == 'table' and problem.err or problem
end
if #done == 0 then
  return problems
end

if redis.call('INCRBY', args.today, #done) == #done then
  redis.call('EXPIREAT', args.today, args.todayExpiresAt)
end

-- asynq starts its total again at 1 once that reads as the largest integer, so near there it is counted one by one.
local LARGEST = 2 ^ 63
if tonumber(redis.call('GET', total) or 0) < LARGEST / 2 then
  redis.call('INCRBY', total, #done)
  return problems
end
for _ = 1, #done do
  if tonumber(redis.call('GET', total)) == LARGEST then
    redis.call('SET', total, '1')
  else
    redis.call('INCR', total)
  end
end
return problems
