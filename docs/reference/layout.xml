<?xml version="1.0" encoding="UTF-8"?>
<!-- A header's page starts with its opening comment, because that applies to all that follows. -->
<doxygenlayout version="1.0">
  <file>
    <detaileddescription title="Overview"/>
    <sourcelink visible="yes"/>
    <memberdecl>
      <functions title=""/>
      <classes visible="yes" title=""/>
      <enums title=""/>
      <typedefs title=""/>
      <defines title=""/>
      <membergroups visible="yes"/>
    </memberdecl>
    <memberdef>
      <functions title=""/>
      <enums title=""/>
      <typedefs title=""/>
      <defines title=""/>
    </memberdef>
  </file>
</doxygenlayout>
