@_ZTIl = external constant ptr

declare i32 @__gxx_personality_v0(...)
declare ptr @__cxa_begin_catch(ptr)
declare void @__cxa_end_catch()
declare i64 @count_frames()
declare void @throw(i64)

define internal i64 @count_from_deeper() {
  %frames = notail call i64 @count_frames()
  ret i64 %frames
}

; An exception that cannot pass would end the process, so a backtrace goes first.
define i64 @check() personality ptr @__gxx_personality_v0 {
  %here = call i64 @count_frames()
  %deeper = call i64 @count_from_deeper()
  %difference = sub i64 %deeper, %here
  %can_unwind = icmp eq i64 %difference, 1
  br i1 %can_unwind, label %try, label %failed
try:
  invoke void @throw(i64 42) to label %failed unwind label %catch
catch:
  %landing = landingpad { ptr, i32 } catch ptr @_ZTIl
  %exception = extractvalue { ptr, i32 } %landing, 0
  %object = call ptr @__cxa_begin_catch(ptr %exception)
  %thrown = load i64, ptr %object
  call void @__cxa_end_catch()
  ret i64 %thrown
failed:
  ret i64 0
}

; ---

@_ZTIl = external constant ptr

declare i32 @_Unwind_Backtrace(ptr, ptr)
declare ptr @__cxa_allocate_exception(i64)
declare void @__cxa_throw(ptr, ptr, ptr)

define internal i32 @count_frame(ptr %context, ptr %frames) {
  atomicrmw add ptr %frames, i64 1 monotonic
  ret i32 0
}

define i64 @count_frames() {
  %frames = alloca i64
  store i64 0, ptr %frames
  call i32 @_Unwind_Backtrace(ptr @count_frame, ptr %frames)
  %count = load i64, ptr %frames
  ret i64 %count
}

define void @throw(i64 %value) {
  %object = call ptr @__cxa_allocate_exception(i64 8)
  store i64 %value, ptr %object
  call void @__cxa_throw(ptr %object, ptr @_ZTIl, ptr null)
  unreachable
}
