# embed_page(OUTPUT): write a C file with page.html before and after its data, style and script included.
#
# The modules become one script: their imports and `export` go, and main.js comes last. So top-level
# names are unique across web/, and only main.js may use another module's constants while it loads.
function(embed_page output)
  set(web ${CMAKE_CURRENT_FUNCTION_LIST_DIR})
  file(GLOB modules CONFIGURE_DEPENDS ${web}/*.js)
  list(REMOVE_ITEM modules ${web}/main.js)
  list(APPEND modules ${web}/main.js)
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS
               ${modules} ${web}/page.html ${web}/page.css)

  set(script "")
  foreach(module ${modules})
    file(READ ${module} text)
    string(REGEX REPLACE "\nimport [^;]*;" "" text "\n${text}")
    string(REPLACE "\nexport " "\n" text "${text}")
    string(APPEND script "${text}")
  endforeach()

  # The page's policy runs no script but this one, which it knows by its hash in base 64.
  string(SHA256 hex "${script}")
  set(digits ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/)
  set(hash "")
  foreach(at RANGE 0 63 3)
    string(SUBSTRING "${hex}00" ${at} 3 three)
    foreach(shift 6 0)
      math(EXPR index "(0x${three} >> ${shift}) & 63")
      string(SUBSTRING ${digits} ${index} 1 digit)
      string(APPEND hash ${digit})
    endforeach()
  endforeach()
  string(SUBSTRING ${hash} 0 43 hash)

  file(READ ${web}/page.css style)
  file(READ ${web}/page.html page)
  string(REPLACE "@HASH@" "${hash}=" page "${page}")
  string(REPLACE "@STYLE@" "${style}" page "${page}")
  string(REPLACE "@SCRIPT@" "${script}" page "${page}")
  string(REGEX MATCH "^(.*)@DATA@(.*)$" page "${page}")
  string(HEX "${CMAKE_MATCH_1}" head)
  string(HEX "${CMAKE_MATCH_2}" tail)
  foreach(part head tail)
    string(REGEX REPLACE ".." "0x\\0," ${part} "${${part}}")
  endforeach()
  file(CONFIGURE OUTPUT ${output} CONTENT "const unsigned char ms_page_head[] = {${head}0};
const unsigned char ms_page_tail[] = {${tail}0};
")
endfunction()
