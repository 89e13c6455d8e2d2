-- Loads and saves lanes. One script is made of ready.lua, this file, rules.lua and batch.lua.
-- However many lanes a call touches, it reads and writes them in a handful of commands.

local LANES = KEYS[1] -- hash: lane -> its packed state
local EXPIRIES = KEYS[2] -- sorted set: lane -> when its hold or a door's ticket next lapses

local lease = tonumber(ARGV[1])
local time = redis.call("TIME")
local now = time[1] * 1000 + math.floor(time[2] / 1000)

local loaded = {}

-- Turn tickets are all alike, so they are counted, and a door knows how many precede it.
local function decode(packed)
  local turns, doors, holder, token, held_until, intake_until, listed, expiry, route
  if packed then
    turns, doors, holder, token, held_until, intake_until, listed, expiry, route =
      cmsgpack.unpack(packed)
  end
  -- Nothing is granted for more than a lease. Anything later shows that the clock was set back.
  local latest = now + lease
  doors = doors or {}
  for i = 1, #doors do doors[i].expires_at = math.min(doors[i].expires_at, latest) end
  return {
    turns = turns or 0,
    doors = doors, -- each is {token, expires_at, turns_ahead}
    holder = holder or false, -- or "turn", or "door"
    token = token or "",
    held_until = math.min(held_until or 0, latest),
    intake_until = math.min(intake_until or 0, latest),
    route = route or "",
    listed = listed and has_queue(route) or false,
    expiry = expiry or false, -- the lane's score in EXPIRIES
  }
end

local function load(names)
  if #names == 0 then return end
  for i, packed in ipairs(redis.call("HMGET", LANES, unpack(names))) do
    loaded[names[i]] = loaded[names[i]] or decode(packed)
  end
end

local function next_expiry(lane)
  local expiry = lane.holder and lane.held_until
  for i = 1, #lane.doors do
    expiry = math.min(expiry or math.huge, lane.doors[i].expires_at)
  end
  return expiry
end

local function save()
  local kept, emptied, timed, untimed = {}, {}, {}, {}
  for name, lane in pairs(loaded) do
    local expiry = next_expiry(lane)
    if expiry and expiry ~= lane.expiry then
      timed[#timed + 1] = string.format("%d", expiry)
      timed[#timed + 1] = name
    elseif lane.expiry and not expiry then
      untimed[#untimed + 1] = name
    end
    if expiry or lane.turns > 0 then
      kept[#kept + 1] = name
      kept[#kept + 1] = cmsgpack.pack(lane.turns, lane.doors, lane.holder, lane.token,
        lane.held_until, lane.intake_until, lane.listed, expiry, lane.route)
    else
      emptied[#emptied + 1] = name
    end
  end
  call_with("HSET", LANES, kept)
  call_with("HDEL", LANES, emptied)
  call_with("ZADD", EXPIRIES, timed)
  call_with("ZREM", EXPIRIES, untimed)
  save_ready()
end
